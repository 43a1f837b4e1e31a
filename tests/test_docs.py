"""The manual's examples run, and its lists match the code."""

import importlib
import pkgutil
import re
import shlex
import shutil
from difflib import SequenceMatcher
from itertools import pairwise
from pathlib import Path

import pytest

from fbeta import FBetaSVC
from fbeta.sweep.results import COLUMNS
from release import unwrapped
from support import DIABETES, ROOT, arguments, program

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
TEXT = {name: unwrapped(path) for name, path in PAGES.items()}


#: The pages that show their output.
SHOWN = [page for page, text in TEXT.items() if "```output" in text]


def blocks(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", TEXT[page], re.DOTALL))


def commands(page):
    return [line for line in blocks(page, "sh").splitlines() if line.startswith("fbeta ")]


@pytest.fixture(autouse=True)
def data(tmp_path):
    (tmp_path / "tests" / "data").mkdir(parents=True)
    for folder in (tmp_path, tmp_path / "tests" / "data"):
        shutil.copy(DIABETES, folder)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") and page not in SHOWN]
)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program(blocks(page, "python"))


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page) and page not in SHOWN])
def test_commands(page, cli):
    for line in commands(page):
        words = arguments(line)
        files = [Path(name) for flag, name in pairwise(words) if flag in ("-o", "--plot")]
        for path in files:
            path.unlink(missing_ok=True)
        out, _ = cli(*words)
        assert all(path.stat().st_size > 100 for path in files)
        assert bool(out) != (words[0] == "predict" and "-o" in words)


@pytest.mark.parametrize("page", SHOWN)
def test_the_output_shown_is_real(page, cli):
    # Processors round float32 differently, so counts may vary and scores a little.
    number, score = r" *-?\d[\d,.]*(?:e-\d+)?", r"(?<![\d-])0\.\d+"
    for language, code in re.findall(r"```(\w+)\n(.*?)```", TEXT[page], re.DOTALL):
        if language == "python":
            out = program(code)
        elif language == "sh" and code.startswith("fbeta "):
            out = "".join(cli(*shlex.split(line)[1:])[0] for line in code.splitlines())
        elif language == "output":
            masked = [re.sub(number, "#", text).split() for text in (code, out)]
            assert SequenceMatcher(None, *masked).ratio() > 0.9, out
            for shown, real in zip(code.splitlines(), out.splitlines(), strict=False):
                if "estimate" in shown.lower() or "Scores" in shown:
                    found = [[*map(float, re.findall(score, line))] for line in (shown, real)]
                    assert found[0] == pytest.approx(found[1], abs=0.03)


@pytest.mark.parametrize("page", PAGES)
def test_lines_are_short_except_in_tables(page):
    lines = PAGES[page].read_text(encoding="utf-8").splitlines()
    assert not [line for line in lines if len(line) > 100 and not line.startswith("|")]


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", TEXT[page]):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


@pytest.mark.parametrize(
    "module",
    [
        "metrics",
        "io",
        "kernels",
        "selection",
        "svm",
        "solvers",
        "sweep",
        "testing",
        "plots",
        "errors",
    ],
)
def test_the_reference_lists_the_public_names(module):
    row = re.search(rf"^\| `fbeta\.{module}` \|(.*)", TEXT["python.md"], re.MULTILINE)[1]
    listed = set(re.findall(r"`(\w+)", row)) - {"tol", "max_iter"}
    assert listed == set(importlib.import_module(f"fbeta.{module}").__all__)


def test_parameters_and_result_columns_are_documented():
    assert all(f"`{name}`" in TEXT["python.md"] for name in FBetaSVC().get_params())
    assert all(f"`{name}`" in TEXT["formats.md"] for name in COLUMNS)


def test_each_formula_names_a_function_and_a_test_that_exist():
    tests = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    pairs = re.findall(r"\| `([\w.]+)` \| `(test_\w+)` \|", TEXT["paper.md"])
    assert len(pairs) > 20
    for function, test in pairs:
        assert pkgutil.resolve_name(f"fbeta.{function}") and f"def {test}(" in tests, test
