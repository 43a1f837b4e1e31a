"""The scripts run. Their figures are for the docs, not for tests."""

import numpy as np
import pytest

from fbeta.sweep import read_results
from support import ROOT, blobs, script


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name, *args: script(ROOT / "scripts" / name, *args)


def test_the_quality_benchmark_follows_the_protocol(run, tmp_path):
    np.savetxt(tmp_path / "a.csv", np.column_stack(blobs(1300)), delimiter=",")
    out = run("benchmark.py", "quality", ".", "--part", "scores", "--seeds", "1", "--no-peers")
    rows = [r for r in read_results(tmp_path / "results/quality.csv") if r["method"] == "rbf"]
    assert [(r["beta"], r["train_rows"], r["tp"] + r["fn"]) for r in rows] == [
        (beta, 600, 390 - 180) for beta in (0.5, 1, 2)
    ]
    assert f"{np.mean([r['test_fbeta'] for r in rows]):.4f}" in out


def test_the_papers_figures_are_drawn(run, tmp_path):
    assert "Figure 5" in run("paper.py", "--repeats", "1", "--betas", "2", "--jobs", "1")
    drawn = sorted(path.name for path in (tmp_path / "results").iterdir())
    assert drawn == [f"figure{number}.png" for number in (2, 3, 4, 5)] + ["landscape.png"]


def test_the_sweep_script_is_the_command(run):
    assert "fbeta sweep" in run("sweep.py", "--help")
