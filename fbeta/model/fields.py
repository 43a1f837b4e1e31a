"""Declares a stored field once, for writing it to a record and for checking it on reading.

Compiled code trusts the shapes of arrays, so no value from a file may go unchecked.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.checks import is_number

Record: TypeAlias = Mapping[str, Any]
#: The lengths of named dimensions. The first array that has a dimension sets its length.
Sizes: TypeAlias = dict[str, int]


def expect(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"bad {what}")


def array(value: Any, kind: str, *shape: int) -> Array:
    """Return a finite array, if it has this kind of dtype and this shape."""
    expect(value.dtype.kind == kind and value.shape == shape and np.isfinite(value).all(), "array")
    return value


def finite(value: Any) -> float:
    expect(is_number(value), "number")
    return float(value)


def vectors(record: Any, count: int, features: int) -> Matrix:
    """Read dense or sparse rows of finite values."""
    if not isinstance(record, dict):
        return array(record, "f", count, features)
    data = array(record["data"], "f", len(record["data"]))
    indices = array(record["indices"], "i", len(data))
    starts = array(record["indptr"], "i", count + 1)
    expect((np.diff(starts) >= 0).all() and starts[-1] == len(data), "sparse rows")
    found = sparse.csr_array((data, indices, starts), (count, features))
    found.check_format(full_check=True)
    return found


def encoded(record: Any, count: int, features: int) -> Matrix:
    """Read rows that may have missing values."""
    if isinstance(record, dict):
        return vectors(record, count, features)
    expect(record.dtype.kind == "f" and not np.isinf(record).any(), "rows")
    return record.reshape(count, features)


def by_feature(values: Array, features: int) -> Array:
    """One number for each feature, or one for all."""
    return array(values, "f", 1 if len(values) == 1 else features)


def of_rows(X: Matrix) -> Any:
    """The record of some rows, for `vectors` or `encoded` to read."""
    return {"data": X.data, "indices": X.indices, "indptr": X.indptr} if sparse.issparse(X) else X


class Field(NamedTuple):
    """``read`` checks a stored value and returns what it stands for. ``write`` is its inverse."""

    read: Callable[[Any, Sizes], Any]
    write: Callable[[Any], Any] = lambda value: value


def read_fields(record: Record, fields: Mapping[str, Field], /, **sizes: int) -> dict[str, Any]:
    return {name: field.read(record[name], sizes) for name, field in fields.items()}


def write_fields(source: Any, fields: Mapping[str, Field]) -> dict[str, Any]:
    return {name: field.write(getattr(source, name)) for name, field in fields.items()}


def plain(convert: Callable[[Any], Any]) -> Field:
    """A value that is stored as it is, and that ``convert`` checks on reading."""
    return Field(lambda value, _: convert(value))


def of_type(*types: type) -> Field:
    def check(value: Any) -> Any:
        expect(isinstance(value, types), f"value {value!r}")
        return value

    return plain(check)


def choice(*allowed: Any) -> Field:
    def check(value: Any) -> Any:
        expect(value in allowed, f"value {value!r}, which is not among {allowed}")
        return allowed[allowed.index(value)]

    return plain(check)


def shaped(kind: str, *shape: int | str) -> Field:
    """A finite array of a NumPy ``kind``. Each dimension is given by its length or by its name."""

    def read(value: Any, sizes: Sizes) -> Any:
        lengths = [
            sizes.setdefault(dimension, length) if isinstance(dimension, str) else dimension
            for dimension, length in zip(shape, value.shape, strict=True)
        ]
        return array(value, kind, *lengths)

    return Field(read)


def feature_numbers(dimension: str) -> Field:
    """An array of indices into an encoded row, whose width is the dimension "features"."""

    def read(value: Any, sizes: Sizes) -> Any:
        numbers = shaped("i", dimension).read(value, sizes)
        expect(((numbers >= 0) & (numbers < sizes["features"])).all(), "feature numbers")
        return numbers

    return Field(read)


def optional(field: Field) -> Field:
    return Field(
        lambda value, sizes: None if value is None else field.read(value, sizes),
        lambda value: None if value is None else field.write(value),
    )


def tuple_of(field: Field) -> Field:
    return Field(
        lambda values, sizes: tuple(field.read(value, sizes) for value in values),
        lambda values: list(map(field.write, values)),
    )


def as_dict(make: Any, check: Callable[[Any], None] | None = None, /, **fields: Field) -> Field:
    """An object that is stored as a dict of attributes. ``check`` tests that they fit together."""

    def read(record: Record, sizes: Sizes) -> Any:
        made = make(**read_fields(record, fields, **sizes))
        if check:
            check(made)
        return made

    return Field(read, lambda source: write_fields(source, fields))


def as_list(make: Any, /, **fields: Field) -> Field:
    """An object that is stored as a list of attributes."""
    by_name = as_dict(make, **fields)
    return Field(
        lambda values, sizes: by_name.read(dict(zip(fields, values, strict=True)), sizes),
        lambda source: list(by_name.write(source).values()),
    )


TEXT = plain(str)
TEXTS = plain(lambda values: tuple(map(str, values)))
NUMBER = plain(finite)
FLAG = Field(lambda value, _: bool(value), bool)
