"""The ``backtest`` command."""

import argparse
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from typing import Any

from fbeta import plots
from fbeta.backtesting import backtest
from fbeta.cli import options, report
from fbeta.cli.outputs import require_outputs
from fbeta.cli.train import model_and_data
from fbeta.data.dates import utc_offset
from fbeta.errors import InputError
from fbeta.metrics import measures
from fbeta.model.decision import testable
from fbeta.plots.figures import PICTURE


def _length(text: str) -> str | float:
    with suppress(ValueError):
        return float(text)
    return text


def add_commands(commands: Any) -> None:
    parser = options.command(
        commands,
        "backtest",
        _backtest,
        "score each period by a model that is trained on those before it",
        "data.csv --time day --every month --plot periods.png",
    )
    options.add_data(parser)
    texts = "day, week, month (the default), quarter or year; a length, for times that are numbers"
    parser.add_argument("--every", type=_length, default="month", metavar="PERIOD", help=texts)
    parser.add_argument("--window", type=int, metavar="N", help="periods to train on (all)")
    parser.add_argument("--gap", type=int, default=0, metavar="N", help="periods until labels come")
    parser.add_argument("--like", metavar="MODEL", help="use this model's settings and rule")
    parser.add_argument("--plot", metavar="FILE", help="draw the periods")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options.add_training(parser)


def _local(seconds: float, offset: int) -> datetime:
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)
    return moment.astimezone(timezone(timedelta(seconds=offset)))


def _record(scores: Any) -> dict[str, Any]:
    """With None for a measure that no row bears on."""
    record = measures(scores) | {"share": scores.share}
    for name in "fbeta", "precision", "recall":
        tested = testable(scores, name)
        record[name] = tested and getattr(tested, name)
        interval = f"{name}_interval".removeprefix("fbeta_")
        record[interval] = tested and tested.interval(measure=name)
    return record


def _backtest(args: argparse.Namespace) -> None:
    require_outputs(args, plot=PICTURE)
    if not args.time:
        raise InputError("a backtest needs the rows' times: name their column with --time")
    model, data = model_and_data(args, args.time)
    times: Any = data.times
    if data.dated:
        offsets = [*map(utc_offset, next(iter(data.carried.values())))]
        times = [*map(_local, times, offsets)] if any(offsets) else times.astype("datetime64[s]")
    periods = args.every, args.window, args.gap
    found = backtest(
        model, data.X, data.y, times, *periods, sample_weight=data.weights, groups=data.groups
    )
    if args.plot:
        plots.save(plots.backtest(found), args.plot)
    record = [
        vars(one)
        | {k: vars(one)[k] and _record(vars(one)[k]) for k in ("estimate", "scores")}
        | {"promise": one.promise and one.promise._asdict()}
        for one in found.periods
    ]
    lines = options.in_flags(str(found)).splitlines() + report.written_lines(args.plot)
    report.show(lines, {"beta": found.beta, "periods": record}, args.json)
