"""The train command with ``--scheduler``."""

from argparse import Namespace
from collections import Counter
from typing import Any

import numpy as np

from fbeta.cli import report
from fbeta.cli.files import read_options, write_report
from fbeta.cli.fitting import monotone_of, new_model
from fbeta.cli.flags import FILE_FORMAT, flag_of
from fbeta.errors import InputError
from fbeta.io import arrow, targets
from fbeta.io.arrow import Folder
from fbeta.io.columns import Roles, assign
from fbeta.io.files import ReadBudget, name_of
from fbeta.io.reading import Reading
from fbeta.model.attributes import fitted
from fbeta.runtime import notices
from fbeta.runtime.atomic import together
from fbeta.runtime.checks import listing
from fbeta.training.cluster import folders
from fbeta.training.cluster.tasks import connect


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


def train_on_cluster(args: Namespace) -> None:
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
        model = new_model(args)
        model.text = [names[k] for k, kind in roles.kinds.items() if kind == "text"] or "auto"
        model.monotone = monotone_of(args, names)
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
