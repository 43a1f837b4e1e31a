import numpy as np
import pandas as pd
import pytest

from fbeta import FBetaSVC
from fbeta.errors import DataNotice
from support import blobs

X, Y = blobs(120, 2)


def test_many_notices_of_one_kind_are_one():
    frame = pd.DataFrame({"a": X[:, 0], **{f"e{k}": np.nan for k in range(200)}})
    with pytest.warns(DataNotice, match="'e0' is empty.*200 in all") as caught:
        FBetaSVC().fit(frame, Y)
    assert len(caught) == 1
