"""What a command may write."""

import argparse
import os
from pathlib import Path
from typing import Any

import numpy as np

from fbeta import plots
from fbeta.errors import InputError
from fbeta.estimator import FBetaSVC
from fbeta.plots.figures import PICTURE
from fbeta.plots.reports import CARD
from fbeta.runtime.atomic import FileKind, is_stream, require_writable
from fbeta.runtime.checks import import_extra

#: The arguments that name what a command reads.
_INPUTS = ("data", "test", "model", "like", "results")


def _is_read(path: str, source: str) -> bool:
    """Whether the output is the ``source``, or a file that is already in that folder."""
    source = "/dev/stdin" if source == "-" else source
    if is_stream(path) or not (os.path.exists(path) and os.path.exists(source)):
        return False
    files = Path(source).rglob("[!._]*") if os.path.isdir(source) else [Path(source)]
    return any(file.exists() and file.samefile(path) for file in files)


def require_outputs(args: argparse.Namespace, **kinds: FileKind) -> None:
    """Before any work, check the file that each of these arguments names."""
    sources = [str(path) for name in _INPUTS for path in np.ravel(vars(args).get(name) or [])]
    taken = set()
    for name, kind in kinds.items():
        if (path := getattr(args, name)) is None:
            continue
        if path == "-":
            raise InputError("only predictions can go to standard output: name a file")
        if os.path.realpath(path) in taken or any(_is_read(path, source) for source in sources):
            raise InputError(f"{path} is already used in this command: write to another file")
        taken.add(os.path.realpath(path))
        require_writable(path, kind)
        if kind is PICTURE:
            plots.require_format(path)
        elif kind is CARD:
            import_extra("matplotlib", "plot")


def _is_card(path: str | None) -> bool:
    return str(path).lower().endswith((".html", ".htm"))


def report_kind(args: argparse.Namespace) -> FileKind:
    return CARD if _is_card(args.report) else PICTURE


def write_report(path: str | None, model: FBetaSVC, tested: Any = None, by: Any = None) -> None:
    """A card or a picture, by the ending of its name."""
    if path and _is_card(path):
        plots.card(model, path, tested, by)
    elif path:
        plots.save(plots.report(model, tested), path)
