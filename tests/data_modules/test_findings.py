import pickle

import numpy as np
import pandas as pd
import pytest

from fbeta import FBetaSVC, load, plots
from fbeta.errors import DataNotice
from support import blobs, quiet

X, Y = blobs(120, 2)


def test_many_notices_of_one_kind_are_one():
    frame = pd.DataFrame({"a": X[:, 0], **{f"e{k}": np.nan for k in range(200)}})
    with pytest.warns(DataNotice, match="'e0' is empty.*200 in all") as caught:
        FBetaSVC().fit(frame, Y)
    assert len(caught) == 1


def test_findings_and_the_rule_last_and_are_shown(cli):
    A, y = blobs(300, 3)
    table = pd.DataFrame(A, columns=list("abc")).assign(empty=np.nan)
    with pytest.warns(DataNotice) as caught:
        model = FBetaSVC().fit(table, y).with_threshold(recall=0.8, confidence=0.9)
    (finding,) = model.findings_
    assert (finding.kind, finding.columns, finding.action) == ("empty", ("empty",), "left out")
    assert [str(one.message) for one in caught] == [str(finding)]
    fresh, fresh_y = blobs(300, 3, seed=1)
    fresh = pd.DataFrame(fresh, columns=list("abc"))
    for later in (model, model.compact(table, y), model.with_threshold(X=fresh, y=fresh_y)):
        later.save("m")
        for one in (load("m"), pickle.loads(pickle.dumps(later))):
            assert (one.findings_, one.rule_) == ([finding], model.rule_)
            assert one.threshold_ == one.with_threshold(recall=0.8, confidence=0.9).threshold_
    out, page = cli("inspect", "m")[0], " ".join(plots.report(model).get_supxlabel().split())
    for text in (str(finding), "a recall of 0.8, promised with confidence 0.9"):
        assert text in out and text in page


def test_a_finding_names_its_class():
    A, y = blobs(100)
    with quiet():
        found = FBetaSVC().fit(A, np.where(np.arange(100) < 4, "rare", y.astype(str))).findings_
    assert "class 'rare': with only 4 positive rows" in " ".join(map(str, found))
