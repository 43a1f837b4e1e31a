"""``fbeta train DIR --scheduler``: a folder of Parquet files, which the workers read."""

import argparse
import os
import sys
from typing import Any

from fbeta.cli import options, report
from fbeta.cli.outputs import write_report
from fbeta.cluster.tasks import connect
from fbeta.errors import InputError
from fbeta.estimator import FBetaSVC, fitted
from fbeta.io.atomic import together
from fbeta.io.columns import find
from fbeta.io.sheet import Sheet
from fbeta.io.targets import LABEL_NAMES, named_label, require_known_positive, require_one_candidate
from fbeta.io.text import name_of
from fbeta.runtime.checks import import_extra, listing

_USED = ("label", "ignore", "categorical", "text", "group", "time", "weight")


def _read(paths: list[str]) -> Any:
    path = name_of(paths)
    locations = [given if "://" in given else os.path.abspath(given) for given in paths]
    try:
        where = locations if len(locations) > 1 else locations[0]
        table = import_extra("dask.dataframe", "cluster").read_parquet(where)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path} ({error}): name a folder of Parquet files") from None
    if len(table.columns) < 2:
        raise InputError(f"{path} has no table in it: name a folder of Parquet files")
    return table


def train(args: argparse.Namespace) -> None:
    unused = {"test", "holdout", "plot", "left_out", "by", "like", *options.reading(args)} - set(
        _USED
    )
    if given := [name for name in sorted(unused) if getattr(args, name) not in (None, False)]:
        raise InputError(f"--{given[0].replace('_', '-')} does not go with --scheduler: drop it")
    with connect(args.scheduler, default=True):
        table = _read(args.data)
        names = list(table.columns)
        header = Sheet("Parquet", names, True, lambda _: ([], []))
        file = name_of(args.data)
        named = {
            flag: [names[k] for k in find(getattr(args, flag), header, file)] for flag in _USED
        }
        usual = [name for name in names if name.lower() in LABEL_NAMES] or names[-1:]
        label, *others = named["label"] or usual[:1]
        if others or any(len(named[flag]) > 1 for flag in ("group", "time", "weight")):
            raise InputError("with --scheduler, name one column for a label, group, time or weight")
        unused = {*named["ignore"], *named["weight"], *named["group"], *named["categorical"]}
        first = next(name for name in names if name not in unused)
        if not (named["label"] or label.lower() in LABEL_NAMES or first == label):
            ends = table[[first, label]].partitions[0].compute()
            require_one_candidate(ends[first].tolist(), ends[label].tolist(), list(ends), file)
        X = table.drop(columns=[label, *named["ignore"], *named["weight"]])
        X = X.astype(dict.fromkeys(named["categorical"], "category"))
        model = FBetaSVC(
            **options.model_params(args), text=named["text"] or "auto", verbose=sys.stderr.isatty()
        )
        model.monotone = options.monotone(args, names)
        counts = table[label].value_counts().compute().sort_index()
        found = counts.index[counts > 0].tolist()
        if args.positive is None:
            require_known_positive(found, counts[counts > 0].to_numpy(), file)
        else:
            model.pos_label = named_label(found, args.positive, file)
        groups, times = (named[flag][0] if named[flag] else None for flag in ("group", "time"))
        weight = table[named["weight"][0]] if named["weight"] else None
        model.fit(X, table[label], weight, groups, times)
    rows = fitted(model).training_rows
    record = {"rows": rows, "features": X.shape[1], **report.model_record(model)}
    lines = [
        f"Read {file}: Parquet, in {X.npartitions:,} partitions",
        f"  {rows:,} rows, {X.shape[1]:,} features, label in column {label}",
        f"  to find: {listing(report.accepted_names(model), 20)}",
        *report.model_lines(model, record),
        "",
        *report.scores_lines({"estimated": record["estimate"]}, record["beta"]),
        *report.period_lines(record),
    ]
    with together():
        if args.output:
            model.save(args.output)
        write_report(args.report, model)
    report.show(lines + report.written_lines(args.output, args.report), record, args.json)
