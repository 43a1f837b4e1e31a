"""Look-up by name, shared by kernels, solvers, criteria and optimisers."""

from dataclasses import fields, is_dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from fbeta.errors import InputError
from fbeta.runtime.checks import one_of

T = TypeVar("T")


def same(first: Any, second: Any) -> bool:
    """Test equality, also of dataclasses that hold arrays, for which ``==`` would raise."""
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return np.array_equal(first, second)
    if not (is_dataclass(first) and type(first) is type(second)):
        return bool(first == second)
    return all(
        same(getattr(first, field.name), getattr(second, field.name)) for field in fields(first)
    )


class Registry(Generic[T]):
    """The named objects of one kind.

    Each must have the attributes in ``needs``. ``options`` gives the optional attributes, with
    their defaults.
    """

    def __init__(
        self, kind: str, needs: tuple[str, ...], entries: dict[str, T], **options: Any
    ) -> None:
        self.kind, self.needs, self.entries, self.options = kind, needs, entries, options

    def declared(self, entry: T, option: str) -> Any:
        return getattr(entry, option, self.options[option])

    def register(self, name: str, entry: T) -> None:
        """Add an entry. A name cannot be reused, because stored models refer to them."""
        if not isinstance(name, str) or name in {"", "auto", "best", *self.entries}:
            raise InputError(f"the {self.kind} name {name!r} is not free: choose another")
        self.entries[name] = self._checked(entry)

    def get(self, choice: str | T) -> T:
        """Return the entry of that name. An object is checked, and returned as it is."""
        if isinstance(choice, str):
            return self.entries[one_of(self.kind, choice, self.entries)]
        return self._checked(choice)

    def name_of(self, entry: T) -> str:
        """The name under which the entry, or else its class, is registered."""
        alike = [name for name, known in self.entries.items() if type(known) is type(entry)]
        equal = [name for name in alike if same(self.entries[name], entry)]
        return (equal or alike or [type(entry).__name__])[0]

    def _checked(self, entry: Any) -> T:
        if isinstance(entry, type) or not all(hasattr(entry, need) for need in self.needs):
            raise InputError(
                f"the {self.kind} is one of {', '.join(self.entries)}, or an instance that has "
                f"{', '.join(self.needs)}; {entry!r} is neither"
            )
        return entry
