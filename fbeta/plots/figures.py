"""What all plots share: making axes, escaping the user's text, and writing files."""

import io
import math
import os
import re
import warnings
from pathlib import Path
from typing import Any

from fbeta.runtime.atomic import FileKind, replacing
from fbeta.runtime.checks import import_extra, one_of
from fbeta.runtime.markup import printable

PICTURE = FileKind(
    "a picture", lambda file: bool(re.match(rb"(?s)\x89PNG|%PDF|\xff\xd8|<.*<svg", file.read(500)))
)
ACCENT = "#d62728"


def new_axes(ax: Any) -> Any:
    return ax or import_extra("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]


def literal(text: Any) -> str:
    """Escape the user's text, so that matplotlib neither parses it as a formula nor hides it."""
    text = printable(str(text)).replace("$", r"\$")
    return " " + text if text.startswith("_") else text


def panels(count: int, across: int = 3, figure: Any = None) -> list[Any]:
    """Make a grid of ``count`` axes, by default in a new figure that needs no display."""
    across = min(across, count)
    down = math.ceil(count / across)
    figure = figure or import_extra("matplotlib.figure", "plot").Figure(layout="constrained")
    figure.set_size_inches(4.8 * across, 3.8 * down)
    return [figure.add_subplot(down, across, place + 1) for place in range(count)]


def require_format(path: str | os.PathLike[str]) -> str:
    """Return the format that a file name asks for, after checking that matplotlib is installed."""
    import_extra("matplotlib", "plot")
    return one_of("picture format", Path(path).suffix[1:].lower(), ("png", "pdf", "svg", "jpg"))


def rendered(figure: Any, format: str, **options: Any) -> bytes:
    """Return a figure's bytes. SVG keeps labels as text, which a viewer can show in any script."""
    settings = {"svg.fonttype": "none", "svg.hashsalt": "fbeta"}
    with import_extra("matplotlib", "plot").rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The font may lack a label's script.
        figure.savefig(file := io.BytesIO(), format=format, dpi=100, **options)
    return file.getvalue()


def save(figure: Any, path: str | os.PathLike[str]) -> None:
    """Write a figure to a file atomically."""
    with replacing(path, PICTURE) as file:
        file.write(rendered(figure, require_format(path)))
