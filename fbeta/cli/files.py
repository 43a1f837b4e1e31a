"""The files that commands read and write. `fbeta.plots` is imported only to draw."""

import os
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fbeta.cli.flags import COLUMN_ROLES, FILE_FORMAT
from fbeta.errors import InputError
from fbeta.estimator import FBetaSVC
from fbeta.io import Data, read_data
from fbeta.io.files import Paths, name_of
from fbeta.io.targets import match_labels
from fbeta.model.attributes import fitted
from fbeta.runtime.atomic import FileKind, is_stream, require_writable
from fbeta.runtime.checks import import_extra, listing


def read_options(args: Namespace, *, columns: bool = True) -> dict[str, Any]:
    """Collect the flags that are arguments of `read_data`, with or without those for columns."""
    names = [*FILE_FORMAT, *COLUMN_ROLES] if columns else FILE_FORMAT
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}


def read_labelled(path: Paths, model: FBetaSVC, **options: Any) -> Data:
    """Read a file to score a model on, and spell its labels as the model does."""
    data = read_data(path, like=model.layout_, **options)
    y = match_labels(data.y, model.classes_)
    known = model.classes_.tolist()
    if y.ndim == 1 and fitted(model).labels.kind == "binary":
        for line, label in zip(data.lines, y.tolist(), strict=True):
            if label not in known:
                raise InputError(
                    f"{name_of(path)}, line {line}: the label {label!r} is neither of "
                    f"the model's, {listing(known)}"
                )
    return replace(data, y=y)


def _overwrites(output: str, source: str) -> bool:
    """Whether the output is the source file, or an existing file in the source folder."""
    source = "/dev/stdin" if source == "-" else source
    if is_stream(output) or not (os.path.exists(output) and os.path.exists(source)):
        return False
    files = Path(source).rglob("[!._]*") if os.path.isdir(source) else [Path(source)]
    return any(file.exists() and file.samefile(output) for file in files)


def _is_card(path: str) -> bool:
    return path.lower().endswith((".html", ".htm"))


def _drawing_kind(name: str, path: str) -> FileKind:
    """Check that ``--plot`` or ``--report`` can be drawn, and return its kind of file."""
    from fbeta.plots.figures import PICTURE, require_format
    from fbeta.plots.reports import CARD

    import_extra("matplotlib", "plot")
    if name == "report" and _is_card(path):
        return CARD
    require_format(path)
    return PICTURE


def require_outputs(args: Namespace, **kinds: FileKind) -> None:
    """Before any work is done, check the files of these arguments, ``--plot`` and ``--report``."""
    inputs = [vars(args).get(name) or [] for name in ("data", "test", "model", "like", "results")]
    sources = [str(path) for paths in inputs for path in np.ravel(paths)]
    taken = set()
    for name in (*kinds, "plot", "report"):
        if (path := vars(args).get(name)) is None:
            continue
        if path == "-":
            raise InputError("only predictions can go to standard output: name a file")
        if os.path.realpath(path) in taken or any(_overwrites(path, source) for source in sources):
            raise InputError(f"{path} is already used in this command: write to another file")
        taken.add(os.path.realpath(path))
        require_writable(path, kinds.get(name) or _drawing_kind(name, path))


def write_report(path: str | None, model: FBetaSVC, tested: Any = None, by: Any = None) -> None:
    """Write a model card or a picture, depending on the file's extension."""
    if not path:
        return
    from fbeta import plots

    if _is_card(path):
        plots.card(model, path, tested, by)
    else:
        plots.save(plots.report(model, tested), path)
