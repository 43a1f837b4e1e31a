"""What the readers of tables have in common."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

#: Each column as floats or as its cells' text, and each row's line in the file.
Cells = tuple[list[Any], Sequence[int]]


@dataclass
class Sheet:
    """A table whose columns are known, but whose rows are not yet read."""

    description: str
    names: list[str]
    named: bool
    #: Given the columns that must stay text. It may return any of the others as floats.
    read: Callable[[set[int]], Cells]
    delimiter: str = ","
    #: What the file itself declares, by column: kinds as `typed` takes them, and dates' formats.
    kinds: dict[int, str] = field(default_factory=dict)
    dates: dict[int, str] = field(default_factory=dict)
    label: list[int] = field(default_factory=list)
    ignored: list[int] = field(default_factory=list)
