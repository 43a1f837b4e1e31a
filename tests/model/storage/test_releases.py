"""What was written against a release, or stored with it, keeps working."""

import json
import math
import pickle
import re
import shutil
from functools import cache
from itertools import groupby
from pathlib import Path

import pytest

import release
from fbeta import load
from fbeta.sweep import read_results
from support import DATA, DIABETES, ROOT, arguments, blobs, program, quiet

FOLDERS = sorted(path.parent for path in DATA.glob("*/expected.json"))
SAMPLES = [path for folder in FOLDERS for path in sorted(folder.glob("*.fbeta"))]
every_release = pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: path.name)


@cache
def pinned_in(folder):
    return json.loads((folder / "expected.json").read_text())


def assert_same(found, expected, tol, where=""):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), where
        for key in expected:
            assert_same(found[key], expected[key], tol, f"{where} {key}")
    elif isinstance(expected, list):
        for own, theirs in zip(found, expected, strict=True):
            assert_same(own, theirs, tol, where)
    elif isinstance(expected, float):
        assert math.isclose(found, expected, rel_tol=tol, abs_tol=tol), where
    else:
        assert (found, type(found)) == (expected, type(expected)), where


@every_release
def test_every_model_that_a_release_pinned_is_there_to_be_opened(folder):
    assert {path.stem for path in SAMPLES if path.parent == folder} == set(pinned_in(folder))


def without_new_defaults(facts):
    """What was the default then is named in the repr now."""
    defaults = r", (kernel='(rbf|linear)'|text=None|cell_rows=2000)"
    return facts | {"repr": re.sub(defaults, "", facts["repr"])}


def assert_as_pinned(model, path, solved):
    expected = pinned_in(path.parent)[path.stem]
    tol, unsure = (1e-6, {"tradeoff": None}) if solved else (1e-9, {})
    tol = 1e-4 if model.kernel == "learned" else tol  # Processors round float32 differently.
    with quiet():
        found = release.facts(model, expected["rows"], path.parent)
    # Every model has its columns' effects now, which are no part of what was stored.
    facts = {name: fact for name, fact in expected["facts"].items() if name != "relevances_"}
    assert_same(without_new_defaults(found) | unsure, without_new_defaults(facts) | unsure, tol)
    if "decisions" in expected:
        with quiet():
            found = release.decisions(model, expected["rows"], expected["moved"], path.parent)
        pinned = dict(expected["decisions"])
        if model.pairs_:  # Two columns once shared their part half and half.
            for decisions in (found, pinned):
                columns, base, parts = decisions["reasons"]
                decisions["reasons"] = [columns, base, [*map(sum, parts)]]
        assert_same(found, pinned, tol)


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_stored_model_opens_whole_and_can_be_stored_again(path, tmp_path):
    from_pickle = pickle.loads(path.with_suffix(".pickle").read_bytes())
    checked = set()
    # A plain fit's pickle holds no left-out values. They are solved for, to the solver's tolerance,
    # and rounding decides whether two copies of a row tie on the curve.
    for model, solved in (load(path), False), (from_pickle, from_pickle.threshold == 0):
        model.save(tmp_path / "m")
        copies = [model, pickle.loads(pickle.dumps(model))]
        if (stored := (tmp_path / "m").read_bytes()) not in checked:
            checked.add(stored)
            copies.append(load(tmp_path / "m"))
        for one in copies:
            assert_as_pinned(one, path, solved)


@every_release
def test_an_unfitted_pickle_can_be_fitted(folder):
    model = pickle.loads((folder / "unfitted.pickle").read_bytes())
    assert (model.beta, model.criterion.folds, model.optimizer.step) == (3, 3, 4)
    assert model.fit(*blobs(gap=4)).selection_.criterion == "cv"


@every_release
def test_a_half_finished_sweep_runs_only_the_rest(folder, cli, jobs_in_a_thread):
    for name in ("train.csv", "train.svm", "results.csv"):
        shutil.copy(folder / name, name)
    before = read_results("results.csv")
    cli(*release.SWEEP)
    after = read_results("results.csv")
    assert len(before) == 4 and after[:4] == before
    assert len(after) == 8 == Path("results.csv").read_text().count("\n") - 1


#: Members that no manual showed. These took a type that was never public.
UNDOCUMENTED = {f"fbeta.selection.{name}": {"left_out"} for name in ("CrossValidation", "Holdout")}


@every_release
def test_names_signatures_defaults_flags_and_json_keys_stay(folder):
    pinned, now = json.loads((folder / "interface.json").read_text()), release.interface()
    for key, names in pinned["names"].items():
        gone = set(names.split()) - set(now["names"][key].split())
        assert gone <= UNDOCUMENTED.get(key, set()), key
    for key, parameters in pinned["signatures"].items():
        own = now["signatures"][key]
        if key == "fbeta.FBetaSVC":  # docs/changelog.md has these new defaults.
            changed = r"^((kernel|loss|widths|reuse_solutions|text) KEYWORD_ONLY) .*"
            parameters = [re.sub(changed, r"\1 'auto'", one) for one in parameters]
        if key == "fbeta.selection.Adam":  # And these.
            parameters = [k.replace(" 0.15", " 0.2").replace(" 1024", " 704") for k in parameters]
        if key == "fbeta.plots.criterion_surface":  # X and y have become optional.
            parameters = [re.sub(r"^([Xy] .*) required", r"\1 None", one) for one in parameters]
        by_position = [one for one in parameters if "POSITIONAL" in one]
        assert own[: len(by_position)] == by_position and set(parameters) <= set(own), key
        assert not [one for one in set(own) - set(parameters) if one.endswith(" required")], key


#: The steps of docs/changelog.md that programs of the manual need.
UPGRADES = {
    "FBetaSVC().fit(X, y).C_": 'FBetaSVC(kernel="rbf").fit(X, y).C_',
    "print(model.similar(": "print(model.set_params(keep_rows=True).fit(X, y).similar(",
}


def changed_programs():
    """Those that the manual still has are run by its own tests."""
    now, seen = release.programs(ROOT), []
    for path in sorted(DATA.glob("*/programs.json")):
        for page, steps in json.loads(path.read_text()).items():
            shown = iter(now.get(page, ()))
            if steps not in seen and not all(step in shown for step in steps):
                seen.append(steps)
                yield pytest.param(steps, id=f"{path.parent.name}-{page}")


@pytest.mark.parametrize("steps", [*changed_programs()])
def test_the_programs_of_a_releases_manual_still_run(steps, cli):
    Path("tests/data").mkdir(parents=True)
    for folder in (".", "tests/data"):
        shutil.copy(DIABETES, folder)
    for kind, run in groupby(steps, key=lambda step: step[0]):
        code = "".join(code for _, code in run)
        if kind == "python":
            for old, new in UPGRADES.items():
                code = code.replace(old, new)
            program(code)
        else:
            for line in code.splitlines():
                cli(*arguments(line))
