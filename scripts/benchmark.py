#!/usr/bin/env python3
"""Measure fbeta against its peers, and print Markdown tables. See docs/benchmarks.md."""

import argparse
import os
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suite",
        choices=[
            "tables",
            "lightgbm",
            "shapes",
            "structure",
            "ablation",
            "shipping",
            "rows",
            "rules",
            "screening",
            "time",
            "text",
            "decisions",
            "quality",
            "estimates",
            "speed",
            "reading",
            "research",
            "interfaces",
            "solvers",
            "scale",
        ],
    )
    parser.add_argument(
        "folder", nargs="?", type=Path, help="CSV files, as scripts/datasets.py writes"
    )
    parser.add_argument("--part", nargs="+", help="run only these parts of the suite")
    parser.add_argument(
        "--seeds",
        type=int,
        help="of each set (default: 5; tables, shapes, ablation, rows, rules 3; time, research 1)",
    )
    parser.add_argument("--rows", type=int, default=5000, help="the cap on training in ablation")
    parser.add_argument("--threads", type=int, default=1, help="for fbeta and its peers alike")
    parser.add_argument("--jobs", type=int, default=1, help="fits at a time, in the sweeps")
    parser.add_argument(
        "--no-peers", action="store_true", help="run fbeta alone in tables, time and quality"
    )
    parser.add_argument("--out", type=Path, default=Path("results"), help="for rows and plots")
    parser.add_argument("--resume", action="store_true", help="keep the rows of an earlier run")
    args = parser.parse_args()
    if args.suite not in ("scale", "structure") and not (
        args.folder and any(args.folder.rglob("*.csv*"))
    ):
        parser.error("name a folder of CSV files: scripts/datasets.py writes one")
    args.seeds = args.seeds or {
        "tables": 3,
        "shapes": 3,
        "ablation": 3,
        "rows": 3,
        "rules": 3,
        "time": 1,
        "research": 1,
    }.get(args.suite, 5)
    # Before any library starts its threads. Worker processes inherit these.
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ[f"{library}_NUM_THREADS"] = str(args.threads)

    from fbeta.errors import MissingExtraError
    from fbeta.runtime.checks import import_extra

    try:
        for module in ("sklearn", "matplotlib"):
            import_extra(module, "bench")
    except MissingExtraError as error:
        parser.error(str(error))
    from benchmarks import (
        ablation,
        decisions,
        estimates,
        forward,
        interfaces,
        lightgbm_race,
        quality,
        reading,
        research,
        rows,
        rules,
        scale,
        screening,
        shapes,
        shipping,
        solvers,
        speed,
        structure,
        tables,
        text,
    )

    suites = {
        "tables": tables,
        "lightgbm": lightgbm_race,
        "shapes": shapes,
        "structure": structure,
        "shipping": shipping,
        "rows": rows,
        "rules": rules,
        "screening": screening,
        "ablation": ablation,
        "time": forward,
        "text": text,
        "decisions": decisions,
        "quality": quality,
        "estimates": estimates,
        "speed": speed,
        "reading": reading,
        "research": research,
        "interfaces": interfaces,
        "solvers": solvers,
        "scale": scale,
    }
    parts = suites[args.suite].PARTS
    if unknown := set(args.part or ()) - set(parts):
        parser.error(f"{args.suite} has the parts {', '.join(parts)}, not {', '.join(unknown)}")
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.part or parts:
        print(f"\n## {args.suite}: {name} ({args.threads} thread(s))\n", flush=True)
        parts[name](args)


if __name__ == "__main__":
    main()
