"""The report's figure, and the HTML card."""

import hashlib
import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest

from fbeta import FBetaSVC, __version__, load, plots
from support import DATA, blobs, phone_calls

HOSTILE = '<script>alert("x")</script>'


def parsed(path):
    parser, tags, texts = HTMLParser(), [], []
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(Path(path).read_text("utf-8"))
    return tags, " ".join(texts)


def test_the_card_and_the_export_say_the_same(cli):
    A, y = blobs(400, 2)
    table = pd.DataFrame(A, columns=[HOSTILE, "b"]).assign(empty="", day=np.arange(400) // 5)
    table["town"], table["label"] = (
        np.where(A[:, 1] > 0, HOSTILE, "B"),
        np.where(y > 0, HOSTILE, "ok"),
    )
    table.to_csv("a.csv", index=False)
    flags = "--holdout", 0.25, "--time", "day", "--by", "town", "--increasing", "b"
    for _ in range(2):  # A card may replace a card.
        record = json.loads(
            cli("train", "a.csv", *flags, "--report", "c.html", "-o", "m", "--json")[0]
        )
    (tags, text), raw = parsed("c.html"), Path("a.csv").read_bytes()
    assert "script" not in dict(tags) and text.count(HOSTILE) >= 2
    assert all(own.get("xlink:href", "#")[0] == "#" and "src" not in own for _, own in tags)
    expected = ["a.csv", f"{len(raw):,} bytes", hashlib.sha256(raw).hexdigest(), __version__]
    expected += ["the best F1", "never falls as b rises", str(load("m").findings_[0]), "By period"]
    expected += [f"{own['fbeta']:.2f} (" for own in (record["test"], *record["by"].values())]
    assert not [words for words in expected if words not in text]
    cli("export", "m", "-o", "m.onnx")
    facts = {one.key: json.loads(one.value) for one in onnx.load("m.onnx").metadata_props}
    assert facts["data"]["sha256"] in text and all(limit in text for limit in facts["limits"])
    assert facts["estimate"]["fbeta"] == record["estimate"]["fbeta"]


def test_a_subgroup_of_few_subjects_is_not_shown(cli):
    A, y = blobs(300, 2)
    patient = np.arange(300) // 6
    ward = np.where(patient < 4, "Isolation", "General")
    pd.DataFrame(A).add_prefix("x").assign(p=patient, ward=ward, label=y).to_csv("a", index=False)
    shown = cli("train", "a", "--group", "p", "--by", "ward", "--report", "c.html")[0]
    assert "Isolation" in shown and "Isolation" not in (text := parsed("c.html")[1])
    assert "General" in text


def test_a_warning_comes_before_any_figure(cli):
    A, y = blobs(100, 2, share=0.04)
    np.savetxt("a.csv", np.c_[A, y], delimiter=",")
    cli("train", "a.csv", "--report", "c.html")
    text = parsed("c.html")[1]
    assert 0 < text.index("the estimate is unreliable") < text.index("What to expect, if")


def test_an_old_model_has_a_card_with_its_own_release(cli):
    cli("inspect", DATA / "2.1.0" / "learned_pairs.fbeta", "--report", "c.html")
    assert "fbeta 2.1.0" in (text := parsed("c.html")[1]) and "may hold training rows" in text


def test_help_has_the_research_flags_apart(cli):
    everyday, research = cli("train", "--help")[0].split("research (")
    assert "--beta X" in everyday and "--solver" not in everyday and "--solver" in research


def test_a_name_in_any_script_is_text_and_axes_fit_rare_positives(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(4000, 2)), columns=["年齢", "b"])
    model = FBetaSVC(kernel="linear").fit(X, rng.random(4000) < 0.012 * np.exp(0.7 * X["年齢"]))
    plots.card(model, tmp_path / "c.html")
    assert "年齢" in parsed(tmp_path / "c.html")[1]
    tradeoff, calibration = plots.report(model).axes[:2]
    assert 0.2 < model.estimate_.precision / tradeoff.get_ylim()[1] < 0.7
    assert calibration.lines[1].get_xdata().max() > 0.5 * calibration.get_xlim()[1]


(X2, Y2), (NEW, NEW_Y) = phone_calls(700, 0), phone_calls(8000, 1)


@pytest.fixture
def model(table_model):
    return table_model


def test_the_report(model):
    figure, own = plots.report(model), model.estimate_
    assert len(figure.axes) == 6 and f"{own.recall:.0%}" in figure.get_suptitle()
    assert f"{own.tp:.0f} found, {own.fn:.0f} missed" in figure.axes[0].lines[2].get_label()
    said, seen = figure.axes[1].lines[1].get_data()
    assert np.abs(np.subtract(said, seen)).max() < 0.2
    assert (
        "minutes" in figure.axes[3].get_xlabel()
        and np.ptp(figure.axes[3].lines[0].get_ydata()) > 0.5
    )
    assert len(plots.report(load(DATA / "1.0.0" / "classes.fbeta")).axes) == 2
