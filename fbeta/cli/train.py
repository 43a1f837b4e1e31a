"""The commands that fit models: train, estimate, backtest and compile."""

import os
import sys
import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, astuple, replace
from datetime import UTC, datetime, timedelta, timezone
from typing import Any

import numpy as np

from fbeta import plots
from fbeta.backtesting import Period, backtest
from fbeta.cli import report
from fbeta.cli.files import read_labelled, read_options, require_outputs, write_report
from fbeta.cli.flags import FIELDS, FILE_FORMAT, PARAMETERS, SWITCHES, flag_of, in_flags
from fbeta.data.dates import utc_offset
from fbeta.data.labels import Given
from fbeta.data.subjects import MIN_SUBJECTS
from fbeta.data.table import Table
from fbeta.errors import InputError
from fbeta.estimator import FBetaSVC, load
from fbeta.io import Data, arrow, read_data, targets
from fbeta.io.arrow import Folder
from fbeta.io.columns import Roles, assign, find
from fbeta.io.files import ReadBudget, name_of
from fbeta.io.output import PREDICTIONS, table_with_notes, write_columns
from fbeta.io.reading import Reading
from fbeta.kernels import KERNELS
from fbeta.metrics import measures
from fbeta.model import cases
from fbeta.model.attributes import fitted
from fbeta.model.config import Config
from fbeta.model.decision import testable
from fbeta.model.storage.container import MODEL
from fbeta.runtime import notices, threads
from fbeta.runtime.arrays import Array
from fbeta.runtime.atomic import together
from fbeta.runtime.checks import fraction, listing, plural
from fbeta.selection import Plan
from fbeta.sweep.job import apply_dotted_settings
from fbeta.training.cluster import folders
from fbeta.training.cluster.tasks import connect
from fbeta.training.dependence import encoded, joined, memorised, whole_units
from fbeta.training.refit import data_like
from fbeta.training.settle import PAPERS, settle


def _new_model(args: Namespace) -> FBetaSVC:
    """Build the estimator from the flags, except for those that refer to the data."""
    given = vars(args)
    params = {k: given[k] for k in (*PARAMETERS, *SWITCHES, "probability", "n_jobs") if k in given}
    if "start" in given:
        params["start"] = dict(zip(("C", "sigma"), args.start, strict=True))
    if given.get("compact") and params.setdefault("keep_rows", False):
        raise InputError("--compact keeps no rows, and --keep-rows does: drop one")
    if "kernel" not in given and given.keys() & {*PAPERS, *FIELDS}:
        params["reuse_solutions"] = True  # So that even --solver auto selects the paper's SVM.
    params |= {f"{owner}.{k}": given[k] for k, (owner, *_) in FIELDS.items() if k in given}
    return FBetaSVC(
        **apply_dotted_settings(params), random_state=args.seed, verbose=sys.stderr.isatty()
    )


def _monotone(args: Namespace, names: Sequence[str]) -> Any:
    """Build the estimator's ``monotone``, for a file whose columns have these names."""
    up, down = (
        [names[index] for index in find(vars(args).get(flag), names, name_of(args.data))]
        for flag in ("increasing", "decreasing")
    )
    if both := set(up) & set(down):
        raise InputError(f"{listing(both)} cannot be both increasing and decreasing: drop one")
    return dict.fromkeys(up, 1) | dict.fromkeys(down, -1) or None


def _model_and_data(args: Namespace, carry: Any = None) -> tuple[FBetaSVC, Data]:
    """Build the model to fit, or load that of ``--like``, and read the data for it."""
    if vars(args).get("like"):
        return _saved_model_and_data(args, carry)
    model, file = _new_model(args), name_of(args.data)
    settle(Config.of(model))  # Refuse bad settings before a large file is read.
    # LIBSVM's precomputed format numbers the rows under index 0.
    implied: dict[str, Any] = {"index_base": 1} if model.kernel == "precomputed" else {}
    data = read_data(args.data, carry=carry, **implied | read_options(args))
    model.pos_label = targets.require_classes(data.X, data.y, args.positive, file)
    model.monotone = _monotone(args, data.X.origin.columns or getattr(data.X, "names", ()))
    if not args.label:
        targets.warn_if_unlike_labels(data.X, data.y, file)
    return model, data


def _saved_model_and_data(args: Namespace, carry: Any) -> tuple[FBetaSVC, Data]:
    settings = {*PARAMETERS, *SWITCHES, *FIELDS, "increasing", "decreasing", "probability", "start"}
    others = ("compact", "positive", "ignore", "categorical", "numeric", "text")
    if given := vars(args).keys() & settings | {name for name in others if vars(args).get(name)}:
        raise InputError(f"--like keeps the model's settings: drop {flag_of(min(given))}")
    model = load(args.like).set_params(verbose=sys.stderr.isatty())
    model.n_jobs = vars(args).get("n_jobs", model.n_jobs)
    # A refit also looks at the columns that are not features, such as people's ids.
    layout = model.layout_
    unused = set(layout.features) - layout.numbers - layout.categories
    layout = replace(layout, exact=layout.exact | unused)
    data = read_data(args.data, like=layout, carry=carry, **read_options(args))
    return model, replace(data, y=targets.match_labels(data.y, model.classes_))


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
        return _train_on_cluster(args)
    if args.test and args.test != "-":
        os.stat(args.test)  # Report a missing file before the fit.
    model, data = _model_and_data(args, [*filter(None, [args.by]), *(args.carry or ())])
    levels = report.subgroup_levels(next(iter(data.carried.values()))) if args.by else None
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


def _column_roles(args: Namespace, folder: Folder, file: str) -> tuple[list[str], Roles]:
    """Return the names of a Parquet folder's columns, and the roles that a local read gives."""
    sheet = arrow.sheet_of(folder.schema.empty_table(), "Parquet")
    chosen = {"label": "auto"} | read_options(args)
    roles = assign(sheet, Reading(file, ReadBudget(file)), chosen)
    if len(roles.labels) > 1:
        raise InputError("with --scheduler, name one column for the label")
    for rival in roles.rival:
        candidates = [sheet.names[index] for index in (rival, *roles.labels)]
        first, last = (folders.cells_in(folder, folder.parts[0], name) for name in candidates)
        targets.require_unambiguous_label(first, last, candidates, file)
    return sheet.names, roles


def _classes(folder: Folder, label: str, declared: bool, file: str) -> tuple[dict[str, Any], Any]:
    """Return the class that each text in the label column stands for, and each class's size."""
    counts, sizes = folders.count_cells(folder, label), Counter[Any]()
    if not declared:
        targets.require_unambiguous_missing(counts, None, file)
    if not (classes := folders.classes_by_cell(counts, declared)):
        raise InputError(f"{file} has no row with a label: check --label")
    for text, its_class in classes.items():
        sizes[its_class] += counts[text]
    if skipped := counts.total() - sizes.total():
        notices.notice(f"{file}: skipped {skipped:,} row(s) without a label")
    return classes, sizes


def _train_on_cluster(args: Namespace) -> None:
    """Train on a folder of Parquet files, which Dask's workers read."""
    for name in ("test", "holdout", "plot", "left_out", "by", "like", "numeric", *FILE_FORMAT):
        if vars(args)[name] not in (None, False):
            raise InputError(f"{flag_of(name)} does not go with --scheduler: drop it")
    with connect(args.scheduler, default=True):
        folder, file = Folder.of(args.data).in_pieces(folders.PARTITION_BYTES), name_of(args.data)
        names, roles = _column_roles(args, folder, file)
        label = names[roles.labels[0]]
        categories = [names[index] for index, kind in roles.kinds.items() if kind == "levels"]
        classes, sizes = _classes(folder, label, label in categories, file)
        table = folders.read_frame(
            folder, [names[k] for k in roles.used], categories, label, classes
        )
        model = _new_model(args)
        model.text = [names[k] for k, kind in roles.kinds.items() if kind == "text"] or "auto"
        model.monotone = _monotone(args, names)
        if args.positive is None:
            targets.require_known_positive(list(sizes), np.array(list(sizes.values())), file)
        else:
            model.pos_label = targets.named_label(list(sizes), args.positive, file)
        X = table[[names[index] for index in roles.features]]
        weights = table[names[roles.weight[0]]] if roles.weight else None
        groups = None if roles.group is None else table[names[roles.group]]
        times = names[roles.time[0]] if roles.time else None
        if times is not None and times not in X.columns:
            times = table[times]
        model.fit(X, table[label], weights, groups, times)
    rows = fitted(model).training_rows
    record = {"rows": rows, "features": X.shape[1], **report.model_record(model)}
    lines = [
        f"Read {file}: Parquet, in {X.npartitions:,} partitions",
        f"  {rows:,} rows, {X.shape[1]:,} features, label in column {label}",
        f"  to find: {listing(report.positive_names(model), 20)}",
        *report.model_lines(model, record, args.verbose),
        *report.estimate_lines(record),
        *report.period_lines(record),
    ]
    with together():
        if args.output:
            model.save(args.output)
        write_report(args.report, model)
    report.show(lines + report.written_lines(args.output, args.report), record, args.json)


def run_estimate(args: Namespace) -> None:
    model, data = _model_and_data(args)
    given = _fit_arguments(data)
    estimates = model.fit(*given).compare_estimates(methods=args.method, **given._asdict())
    lines, record = _summary(args, model, data)
    header = ["method", "error", "precision", "recall", f"F{model.beta:g}", "seconds", "note"]
    lines += table_with_notes([header, *map(astuple, estimates.values())])
    record["estimates"] = {name: asdict(estimate) for name, estimate in estimates.items()}
    report.show(lines, record, args.json)


def _local_time(seconds: float, offset: int) -> datetime:
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)
    return moment.astimezone(timezone(timedelta(seconds=offset)))


def _period_scores(scores: Any) -> dict[str, Any]:
    """A measure that is undefined, such as the recall without positives, is given as None."""
    record = measures(scores) | {"share": scores.share}
    for name in "fbeta", "precision", "recall":
        defined = testable(scores, name)
        record[name] = defined and getattr(defined, name)
        interval = "interval" if name == "fbeta" else f"{name}_interval"
        record[interval] = defined and defined.interval(measure=name)
    return record


def _period_record(period: Period) -> dict[str, Any]:
    return vars(period) | {
        "estimate": period.estimate and _period_scores(period.estimate),
        "scores": period.scores and _period_scores(period.scores),
        "promise": period.promise and period.promise._asdict(),
    }


def run_backtest(args: Namespace) -> None:
    require_outputs(args)
    if not args.time:
        raise InputError("a backtest needs the rows' times: name their column with --time")
    model, data = _model_and_data(args, carry=args.time)
    times: Any = data.times
    if data.dated:  # Periods follow the local calendar, and only the text has the time zone.
        offsets = [utc_offset(text) for text in next(iter(data.carried.values()))]
        times = [*map(_local_time, times, offsets)] if any(offsets) else times.astype("M8[s]")
    periods = args.every, args.window, args.gap
    result = backtest(
        model, data.X, data.y, times, *periods, sample_weight=data.weights, groups=data.groups
    )
    if args.plot:
        plots.save(plots.backtest(result), args.plot)
    record = {"beta": result.beta, "periods": [*map(_period_record, result.periods)]}
    lines = in_flags(str(result)).splitlines() + report.written_lines(args.plot)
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
