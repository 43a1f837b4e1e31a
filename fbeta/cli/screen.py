"""The ``screen`` command."""

import argparse
from typing import Any

import numpy as np

from fbeta.cli import options, report
from fbeta.io import Data, read_data
from fbeta.io.worklist import ROUND, Worklist
from fbeta.runtime import notices
from fbeta.runtime.checks import fraction, listing, plural, whole
from fbeta.screening import Screening


def add_commands(commands: Any) -> None:
    parser = options.command(
        commands, "screen", _screen, "choose the next rows to read, until enough are found", "a.csv"
    )
    parser.add_argument("data", metavar="FILE", help="CSV, to which each round is written")
    parser.add_argument("--label", default="label", metavar="NAME", help="the column to fill in")
    parser.add_argument("--rows", type=int, default=25, metavar="N", help="in a round (25)")
    parser.add_argument("--recall", type=float, default=0.95, metavar="X", help="to reach (0.95)")
    parser.add_argument("--confidence", type=float, default=0.95, metavar="X", help="(0.95)")
    parser.add_argument("--seed", type=int, default=0, help="for the rows before any positive")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options.add_reading(parser, "ignore", "text")


def _screen(args: argparse.Namespace) -> None:
    wanted, count = fraction("--recall", args.recall), whole("--rows", args.rows)

    def read_with(**chosen: Any) -> Data:
        return read_data(
            args.data, **{"header": True, **options.reading(args), "label": None, **chosen}
        )

    with notices.collected():  # They will be given once the columns of the state are left out.
        whole_file = read_with(ignore=None, text="first")
        worklist = Worklist.of(args.data, whole_file)
    names = whole_file.X.origin.columns
    label = next((name for name in names if name.lower() == args.label.lower()), args.label)
    labels, rounds = worklist.labels(label), worklist.rounds()
    ignored = [*(args.ignore or ()), *(name for name in (label, ROUND) if name in names)]
    screening = Screening(read_with(ignore=ignored).X, args.seed)
    screening.labels, screening.rounds = labels, rounds.copy()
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
        lines.append(
            f"Fill in {label!r} with yes or no for the {plural(len(rows), 'row')} whose {ROUND} is "
            f"{screening.rounds[rows].max()}, then run this again."
        )
    places = np.array(whole_file.lines)[rows].tolist()
    if (screening.rounds != rounds).any():
        worklist.write(screening.rounds)
    record = {"rows": len(labels), "read": read, "found": found, "recall": bound, "lines": places}
    report.show(
        lines + [f"They start on lines {listing(places, 10)}."] * bool(places), record, args.json
    )
