"""The time to read a wide CSV file, against the csv module's time to gather its columns."""

import csv
import gzip
import tempfile
import time
import warnings
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from benchmarks.protocol import table
from fbeta.io import read_data

WIDE = ("kick", "readmission", "rain_australia", "sylva", "webpage", "polish", "gravier")


def _gathered(path: Path) -> object:
    with path.open(encoding="utf-8", newline="") as file:
        return list(zip(*csv.reader(file), strict=True))


def _seconds(read: Callable[[Path], object], path: Path) -> float:
    start = time.process_time()
    read(path)
    return time.process_time() - start


def reading(args: Namespace) -> None:
    """Each time is the least of ``--seeds`` runs on the unpacked file."""
    warnings.simplefilter("ignore")
    readers, lines = (_gathered, lambda path: read_data(path, label="last")), []
    for name in WIDE:
        if packed := next(args.folder.rglob(f"{name}.csv*"), None):
            with tempfile.TemporaryDirectory() as folder:
                path, raw = Path(folder, "table.csv"), packed.read_bytes()
                path.write_bytes(gzip.decompress(raw) if packed.suffix == ".gz" else raw)
                runs = [[_seconds(read, path) for read in readers] for _ in range(args.seeds)]
            peer, own = map(min, zip(*runs, strict=True))
            lines.append([name, f"{peer:.2f}", f"{own:.2f}", f"{own / peer:.2f}"])
    table(["Seconds", "csv module", "read_data", "Ratio"], lines)


PARTS = {"reading": reading}
