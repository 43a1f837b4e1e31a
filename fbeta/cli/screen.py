"""The ``screen`` command."""

import argparse
from typing import Any

import numpy as np

from fbeta.cli import options, report
from fbeta.errors import InputError
from fbeta.io.worklist import ROUND, Worklist, round_text
from fbeta.runtime.checks import fraction, listing, plural, whole
from fbeta.screening import Screening


def add_commands(commands: Any) -> None:
    parser = options.command(
        commands, "screen", _screen, "choose the next rows to read, until enough are found", "a.csv"
    )
    parser.add_argument("data", metavar="FILE", help="CSV, to which each round is written")
    parser.add_argument("--label", metavar="NAME", help="the column to fill in (label)")
    parser.add_argument("--rows", type=int, default=25, metavar="N", help="in a round (25)")
    parser.add_argument("--recall", type=float, default=0.95, metavar="X", help="to reach (0.95)")
    parser.add_argument("--confidence", type=float, default=0.95, metavar="X", help="(0.95)")
    parser.add_argument("--seed", type=int, default=0, help="for the rows drawn at random")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options.add_reading(parser, "ignore", "text")


def _screen(args: argparse.Namespace) -> None:
    wanted, count = fraction("--recall", args.recall), whole("--rows", args.rows)
    if args.header is False or args.format not in (None, "csv"):
        raise InputError(f"screening writes to its file: save {args.data} as CSV, with a header")
    worklist = Worklist(args.data, args.label, args.delimiter, args.encoding, args.every_row)
    table = worklist.features(args.ignore, args.text, args.decimal)
    rounds, pools = worklist.rounds()
    labels = worklist.labels(args.unlabelled, offered=rounds > 0)
    screening = Screening(table, args.seed)
    screening.labels, screening.rounds, screening.pools = labels, rounds.copy(), pools
    bound, rows = screening.recall(args.confidence), np.empty(0, int)
    read, found = int((labels >= 0).sum()), int((labels == 1).sum())
    lines = [
        f"Read {read:,} of {len(labels):,} rows, and found {plural(found, 'positive')}.",
        f"With confidence {args.confidence:g}, that is at least {int(100 * bound)}% of them.",
    ]
    if bound >= wanted:
        lines.append(f"You can stop: the recall of {wanted:g} is reached.")
    else:
        rows = np.sort(screening.next(count))
        last = rows[screening.rounds[rows].argmax()]
        mark = round_text(screening.rounds[last], screening.pools[last])
        if not rounds[last]:
            worklist.offer(rows, mark)
        lines.append(
            f"Fill in {worklist.label!r} with yes or no for the {plural(len(rows), 'row')} whose "
            f"{ROUND} is {mark}, then run this again."
        )
    places = [worklist.rows[row].line for row in rows]
    record = {"rows": len(labels), "read": read, "found": found, "recall": bound, "lines": places}
    report.show(
        lines + [f"They start on lines {listing(places, 10)}."] * bool(places), record, args.json
    )
