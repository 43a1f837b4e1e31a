"""The scripts run. Their figures are for the docs, not for tests."""

import subprocess
import sys

import numpy as np

from fbeta.sweep import read_results
from support import ROOT, blobs


def run(script, *args, cwd):
    command = [sys.executable, ROOT / "scripts" / script, *args]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_quality_benchmark_follows_the_protocol(tmp_path):
    np.savetxt(tmp_path / "a.csv", np.column_stack(blobs(1300)), delimiter=",")
    out = run(
        "benchmark.py",
        *["quality", ".", "--part", "scores", "--seeds", "1", "--no-peers"],
        cwd=tmp_path,
    )
    rows = [r for r in read_results(tmp_path / "results/quality.csv") if r["method"] == "rbf"]
    assert [(r["beta"], r["train_rows"], r["tp"] + r["fn"]) for r in rows] == [
        (beta, 600, 390 - 180) for beta in (0.5, 1, 2)
    ]
    assert f"{np.mean([r['test_fbeta'] for r in rows]):.4f}" in out


def test_the_papers_figures_are_drawn(tmp_path):
    assert "Figure 5" in run(
        "paper.py", "--repeats", "1", "--betas", "2", "--jobs", "1", cwd=tmp_path
    )
    drawn = sorted(path.name for path in (tmp_path / "results").iterdir())
    assert drawn == [f"figure{number}.png" for number in (2, 3, 4, 5)]


def test_the_sweep_script_is_the_command(tmp_path):
    assert "fbeta sweep" in run("sweep.py", "--help", cwd=tmp_path)
