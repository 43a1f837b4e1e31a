"""``fbeta train DIR --scheduler``: a folder of Parquet files, which the workers read."""

import argparse
import sys
from collections import Counter
from typing import Any

import numpy as np

from fbeta.cli import options, report
from fbeta.cli.outputs import write_report
from fbeta.errors import InputError
from fbeta.estimator import FBetaSVC
from fbeta.io import arrow
from fbeta.io.arrow import Folder
from fbeta.io.columns import Roles, assign
from fbeta.io.files import ReadBudget, name_of
from fbeta.io.reading import Reading
from fbeta.io.targets import (
    named_label,
    require_known_positive,
    require_unambiguous_label,
    require_unambiguous_missing,
)
from fbeta.model.attributes import fitted
from fbeta.runtime.atomic import together
from fbeta.runtime.checks import listing
from fbeta.runtime.notices import notice
from fbeta.training.cluster.folders import (
    PARTITION_BYTES,
    cells_in,
    classes_by_cell,
    count_cells,
    read_frame,
)
from fbeta.training.cluster.tasks import connect

_USED = ("label", "ignore", "categorical", "text", "group", "time", "weight")


def _roles(args: argparse.Namespace, folder: Folder, file: str) -> tuple[list[str], Roles]:
    """As for a local read."""
    sheet = arrow.sheet_of(folder.schema.empty_table(), "Parquet")
    chosen = {role: getattr(args, role) for role in _USED}
    roles = assign(sheet, Reading(file, ReadBudget(file)), chosen | {"label": args.label or "auto"})
    if len(roles.labels) > 1:
        raise InputError("with --scheduler, name one column for the label")
    for ends in ([sheet.names[k] for k in (first, *roles.labels)] for first in roles.rival):
        first, last = (cells_in(folder, folder.parts[0], name) for name in ends)
        require_unambiguous_label(first, last, ends, file)
    return sheet.names, roles


def _classes(folder: Folder, label: str, declared: bool, file: str) -> tuple[dict[str, Any], Any]:
    """Each cell's class, and the rows of each class."""
    counted, rows = count_cells(folder, label), Counter[Any]()
    if not declared:
        require_unambiguous_missing(counted, None, file)
    if not (classes := classes_by_cell(counted, declared)):
        raise InputError(f"{file} has no row with a label: check --label")
    for cell, own in classes.items():
        rows[own] += counted[cell]
    if skipped := counted.total() - rows.total():
        notice(f"{file}: skipped {skipped:,} row(s) without a label")
    return classes, rows


def train(args: argparse.Namespace) -> None:
    unused = {"test", "holdout", "plot", "left_out", "by", "like", *options.reading(args)} - set(
        _USED
    )
    if given := [name for name in sorted(unused) if getattr(args, name) not in (None, False)]:
        raise InputError(f"--{given[0].replace('_', '-')} does not go with --scheduler: drop it")
    with connect(args.scheduler, default=True):
        folder, file = Folder.of(args.data).in_pieces(PARTITION_BYTES), name_of(args.data)
        names, roles = _roles(args, folder, file)
        label, kinds = names[roles.labels[0]], {names[k]: kind for k, kind in roles.kinds.items()}
        classes, sizes = _classes(folder, label, kinds.get(label) == "levels", file)
        levels = [name for name, kind in kinds.items() if kind == "levels"]
        table = read_frame(folder, [names[k] for k in roles.used], levels, label, classes)
        texts = [name for name, kind in kinds.items() if kind == "text"]
        model = FBetaSVC(
            **options.model_params(args), text=texts or "auto", verbose=sys.stderr.isatty()
        )
        model.monotone = options.monotone(args, names)
        if args.positive is None:
            require_known_positive(list(sizes), np.array(list(sizes.values())), file)
        else:
            model.pos_label = named_label(list(sizes), args.positive, file)
        X = table[[names[k] for k in roles.features]]
        weight, groups, times = (
            table[names[places[0]]] if places else None
            for places in (roles.weight, [] if roles.group is None else [roles.group], roles.time)
        )
        is_feature = roles.time and roles.time[0] in roles.features
        model.fit(X, table[label], weight, groups, names[roles.time[0]] if is_feature else times)
    rows = fitted(model).training_rows
    record = {"rows": rows, "features": X.shape[1], **report.model_record(model)}
    lines = [
        f"Read {file}: Parquet, in {X.npartitions:,} partitions",
        f"  {rows:,} rows, {X.shape[1]:,} features, label in column {label}",
        f"  to find: {listing(report.accepted_names(model), 20)}",
        *report.model_lines(model, record, args.verbose),
        "",
        *report.scores_lines({"estimated": record["estimate"]}, record["beta"]),
        *report.period_lines(record),
    ]
    with together():
        if args.output:
            model.save(args.output)
        write_report(args.report, model)
    report.show(lines + report.written_lines(args.output, args.report), record, args.json)
