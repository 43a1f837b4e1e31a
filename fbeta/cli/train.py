"""The commands train, estimate and compile."""

import os
import warnings
from argparse import Namespace
from dataclasses import asdict, astuple, replace
from typing import Any

import numpy as np

from fbeta import plots
from fbeta.cli import report
from fbeta.cli.cluster import train_on_cluster
from fbeta.cli.files import read_labelled, read_options, require_outputs, write_report
from fbeta.cli.fitting import model_and_data
from fbeta.data.labels import Given
from fbeta.data.subjects import MIN_SUBJECTS
from fbeta.data.table import Table
from fbeta.errors import InputError
from fbeta.estimator import FBetaSVC
from fbeta.io import Data
from fbeta.io.files import name_of
from fbeta.io.output import PREDICTIONS, table_with_notes, write_columns
from fbeta.kernels import KERNELS
from fbeta.model import cases
from fbeta.model.attributes import fitted
from fbeta.model.config import Config
from fbeta.model.storage.container import MODEL
from fbeta.runtime import notices, threads
from fbeta.runtime.arrays import Array
from fbeta.runtime.atomic import together
from fbeta.runtime.checks import fraction, plural
from fbeta.selection import Plan
from fbeta.training.dependence import encoded, joined, memorised, whole_units
from fbeta.training.refit import data_like


def _fit_arguments(data: Data, rows: Array | None = None) -> Given:
    given = Given(data.X, data.y, data.weights, data.groups, data.times)
    return given if rows is None else Given(*(v if v is None else v[rows] for v in given))


def _fit_with_holdout(args: Namespace, model: FBetaSVC, data: Data) -> tuple[FBetaSVC, Array, Any]:
    """Return the fitted model, the indices of its training rows, and the scores of the others.

    Rows that the fit would leave out together, such as one person's, stay on one side.
    """
    share, given = fraction("--holdout", args.holdout), _fit_arguments(data)
    with notices.collected() as said:
        if args.like:  # Drop the findings, so that a date found earlier does not choose the rows.
            old = fitted(model)
            prepared, method = data_like(replace(old, findings=()), given, old.reader)
        else:
            prepared, method = encoded(given, Config.of(model))
    # The fit gives every other notice itself, but it will not see the synthetic rows.
    notices.warn(*(notice for notice in said if getattr(notice, "kind", None) == "interpolated"))
    units, real = whole_units(given, prepared, method)
    fit = model.refit if args.like else model.fit

    def split() -> list[Array]:
        return [real[side] for side in units.take(real).held_out(data.y[real], args.seed, share)]

    first, held = split()
    with notices.collected() as said:
        model = fit(*_fit_arguments(data, first))
    # If the fit memorised a column's levels, its estimate is for new levels. So must the test be.
    for groups in memorised(prepared, model.findings_):
        if np.isin(groups[held], groups[first]).any():
            units = joined(units, groups)
    kept, held = split()
    if np.array_equal(kept, first):
        notices.warn(*said)
    else:
        model = fit(*_fit_arguments(data, kept))
    test = _fit_arguments(data, held)
    with notices.warned(stacklevel=1), threads.limit(threads.count(model.n_jobs)):
        prediction = fitted(model).predict(test.X)
    scores = prediction.scores(test.y, test.sample_weight, units=units.take(held))
    return model, kept, {f"{'latest' if args.time else 'held out'} ({len(held):,} rows)": scores}


def _summary(args: Namespace, model: FBetaSVC, data: Data) -> tuple[list[str], Any]:
    """Describe the data and the fitted model, as lines and as a record."""
    rows, features = data.X.shape
    positives = fitted(model).labels.indicators(data.y).sum(axis=0).tolist()
    record = {
        "rows": rows,
        "features": features,
        "encoded_features": len(model.encoded_names_),
        "positives": positives[0] if len(positives) == 1 else positives,
        "format": data.description,
        **report.model_record(model),
    }
    shape = f"{rows:,} rows, {plural(features, 'feature')}"
    if record["encoded_features"] != features:
        shape += f" ({record['encoded_features']:,} once encoded)"
    if label := ", ".join(data.X.origin.label):
        shape += f", label in column {label}"
    counts = zip(report.positive_names(model), positives, strict=True)
    classes = ", ".join(f"{name!r} ({count:,} rows)" for name, count in counts)
    lines = [f"Read {name_of(args.data)}: {data.description}", f"  {shape}"]
    lines.append(f"  {'positive label' if len(positives) == 1 else 'classes'}: {classes}")
    return lines + report.model_lines(model, record, args.verbose), record


def _write_left_out(path: str, model: FBetaSVC, data: Data, kept: Array) -> None:
    """Write the left-out prediction of each training row. ``kept`` has their indices in data."""
    prediction = cases.left_out(fitted(model))
    actual, chances = fitted(model).labels.indicators(data.y[kept]), prediction.chances()
    predicted = report.prediction_columns(model, prediction)
    predicted["doubt"] = np.where(actual, 1 - chances, chances).max(axis=1)
    is_known = ~np.isnan(prediction.values[:, 0])
    columns: dict[str, Any] = {
        "line": np.array(data.lines)[kept],
        "row": np.arange(1, len(kept) + 1),
    }
    columns["label"] = report.label_column(model, actual)
    columns |= {name: np.where(is_known, column, None) for name, column in predicted.items()}
    carried = {k: [cells[row] for row in kept] for k, cells in data.carried.items() if k != "label"}
    write_columns(path, carried, columns, data.types, owner_only=True)


def run_train(args: Namespace) -> None:
    require_outputs(args, output=MODEL, left_out=PREDICTIONS)
    if args.carry and not args.left_out:
        raise InputError("--carry copies columns to the file of --left-out: give that too")
    if args.scheduler:
        return train_on_cluster(args)
    if args.test and args.test != "-":
        os.stat(args.test)  # Report a missing file before the fit.
    model, data = model_and_data(args, [*filter(None, [args.by]), *(args.carry or ())])
    levels = report.subgroup_levels(data, args.by) if args.by else None
    if args.holdout is None:
        given, kept, tested = _fit_arguments(data), np.arange(len(data.y)), dict[str, Any]()
        model = model.refit(*given) if args.like else model.fit(*given)
    else:
        model, kept, tested = _fit_with_holdout(args, model, data)
        given = _fit_arguments(data, kept)
    lines, record = _summary(args, model, data)
    if args.test:
        options = read_options(args, columns=False)
        test = read_labelled(args.test, model, weight=args.weight, **options)
        tested[f"test ({len(test.y):,} rows)"] = model.scores(test.X, test.y, test.weights)
    by_row = fitted(model).by_row()
    left_out = by_row.binaries[0].left_out()
    shown = {f"estimated ({len(left_out.values):,} rows)": record["estimate"]}
    for title, scores in tested.items():
        shown[title] = record["test"] = report.scores_record(scores, model)
    record["training_rows"] = len(kept)
    lines += report.scores_lines(shown, record["beta"]) + report.period_lines(record)
    by_level = {}
    if levels is not None:
        rows = kept[left_out.rows]
        levels = levels[rows]
        by_level = {level: by_row.estimate(levels == level) for level in sorted(set(levels))}
        record["by"] = report.subgroups_record(model, levels, by_level)
        lines += report.subgroups_lines(record)
        # The card is for other people, so it leaves out subgroups of too few subjects.
        subjects = rows if data.groups is None else data.groups[rows]
        by_level = {
            k: v for k, v in by_level.items() if len(set(subjects[levels == k])) >= MIN_SUBJECTS
        }
    with together():
        if args.output:
            model.save(args.output)
        if args.left_out:
            _write_left_out(args.left_out, model, data, kept)
        if args.plot:
            plots.save(plots.overview(model, **given._asdict()), args.plot)
        write_report(args.report, model, next(iter(tested.values()), None), by_level)
    written = report.written_lines(args.output, args.plot, args.report, args.left_out)
    report.show(lines + written, record, args.json)


def run_estimate(args: Namespace) -> None:
    model, data = model_and_data(args)
    given = _fit_arguments(data)
    estimates = model.fit(*given).compare_estimates(methods=args.method, **given._asdict())
    lines, record = _summary(args, model, data)
    header = ["method", "error", "precision", "recall", f"F{model.beta:g}", "seconds", "note"]
    lines += table_with_notes([header, *map(astuple, estimates.values())])
    record["estimates"] = {name: asdict(estimate) for name, estimate in estimates.items()}
    report.show(lines, record, args.json)


def run_compile(args: Namespace) -> None:
    """Fit and use each kind of model once, since numba compiles for the types that it meets."""
    rng = np.random.default_rng(0)
    numbers, words = rng.normal(size=(1600, 3)), rng.integers(200, size=(600, 5))
    y = numbers[:, 0] > numbers[:, 1] ** 2
    kind = np.char.add("k", (numbers[:, 2] * 4).round().astype(str)).astype(object)
    X = Table(("x", "y", "z", "kind"), (*numbers.T, kind))
    texts = [" ".join(f"w{k}" for k in text) for text in words]
    cells = Plan("cells", landmarks=100, cell_rows=800)
    kernels = {k: kernel for k, kernel in KERNELS.entries.items() if kernel.measure != "given"}
    radial = [k for k, kernel in kernels.items() if kernel.measure != "dot"]
    jobs: list[Any] = [({"kernel": kernel}, X[:100], y[:100], None) for kernel in kernels]
    jobs += [({"kernel": k, "plan": plan}, X, y, None) for k in radial for plan in ("auto", cells)]
    jobs += [({"keep_rows": True}, X, y, None), ({}, X, y, np.arange(len(y)))]
    jobs += [({}, X[:300], numbers[:300].argmax(axis=1), None), ({}, texts, words[:, 0] < 50, None)]
    with warnings.catch_warnings(action="ignore"):
        for params, rows, labels, times in jobs:
            model = FBetaSVC(**params).fit(rows, labels, times=times)
            for some in (rows[:1], rows[:50]):
                model.predict(some)
                model.explain(some)
    print("The numerical code is compiled.")
