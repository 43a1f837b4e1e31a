"""The backtest command."""

from argparse import Namespace
from datetime import UTC, datetime, timedelta, timezone
from typing import Any

from fbeta import plots
from fbeta.backtesting import Period, backtest
from fbeta.cli import report
from fbeta.cli.files import require_outputs
from fbeta.cli.fitting import model_and_data
from fbeta.cli.flags import in_flags
from fbeta.data.dates import utc_offset
from fbeta.errors import InputError
from fbeta.metrics import measures
from fbeta.model.decision import testable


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
    model, data = model_and_data(args, carry=args.time)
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
