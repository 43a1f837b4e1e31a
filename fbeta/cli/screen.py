"""The screen command, which keeps the state of a `Screening` in the user's CSV file."""

from argparse import Namespace

import numpy as np

from fbeta.cli import report
from fbeta.errors import InputError
from fbeta.io.worklist import ROUND, Worklist, round_text
from fbeta.runtime.checks import fraction, listing, plural, whole
from fbeta.screening import Screening


def run_screen(args: Namespace) -> None:
    target, count = fraction("--recall", args.recall), whole("--rows", args.rows)
    if args.header is False or args.format not in (None, "csv"):
        raise InputError(f"screening writes to its file: save {args.data} as CSV, with a header")
    worklist = Worklist(args.data, args.label, args.delimiter, args.encoding, args.every_row)
    table = worklist.features(args.ignore, args.text, args.decimal)
    rounds, pools = worklist.rounds()
    labels = worklist.labels(args.unlabelled, offered=rounds > 0)
    screening = Screening(table, args.seed)
    screening.labels, screening.rounds, screening.pools = labels, rounds.copy(), pools
    bound = screening.recall(args.confidence)
    read, found = int((labels >= 0).sum()), int((labels == 1).sum())
    record = {"rows": len(labels), "read": read, "found": found, "recall": bound, "lines": []}
    lines = [
        f"Read {read:,} of {len(labels):,} rows, and found {plural(found, 'positive')}.",
        f"With confidence {args.confidence:g}, that is at least {int(100 * bound)}% of them.",
    ]
    if bound >= target:
        lines.append(f"You can stop: the recall of {target:g} is reached.")
    else:
        rows = np.sort(screening.next(count))
        latest = rows[screening.rounds[rows].argmax()]
        mark = round_text(screening.rounds[latest], screening.pools[latest])
        if not rounds[latest]:  # Otherwise the file's last round is not finished yet.
            worklist.offer(rows, mark)
        if not screening.pools.any():
            lines[1] += " This bound stays low until the rounds turn to random samples."
        record["lines"] = starts = [worklist.rows[row].line for row in rows]
        lines += [
            f"Fill in {worklist.label!r} with yes or no for the {plural(len(rows), 'row')} whose "
            f"{ROUND} is {mark}, then run this again.",
            f"They start on lines {listing(starts, 10)}.",
        ]
    report.show(lines, record, args.json)
