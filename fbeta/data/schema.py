"""What a model expects of X, and how any X becomes a checked matrix."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.data import cells
from fbeta.data.dates import TIME_UNITS
from fbeta.data.encoding import INDICATORS, NUMERIC, Column, Encoding, encode, fit_columns, numbers
from fbeta.data.frames import from_frame, from_records, from_texts, is_frame, names_of
from fbeta.data.table import Layout, Origin, SparseTable, Table
from fbeta.errors import InputError
from fbeta.runtime import lazy
from fbeta.runtime.arrays import Array, Matrix, as_dense
from fbeta.runtime.checks import listing
from fbeta.runtime.notices import notice
from fbeta.runtime.validation import as_matrix, unmasked

_MAX_FAST_PATH_ROWS = 100


@dataclass(frozen=True, eq=False)
class Schema:
    """A model's input columns and their encoding. ``columns`` is empty if X was a plain array."""

    width: int
    columns: tuple[Column, ...] = ()
    named: bool = False
    origin: Origin = Origin()
    encoding: Encoding = INDICATORS
    #: The features that had no missing values in training, if the encoding keeps those.
    complete: tuple[int, ...] = ()
    #: Whether the schema and its model store nothing that describes fewer than five subjects.
    private: bool = False

    def with_complete_features(self, X: Matrix) -> "Schema":
        """Record which features have no missing values in the training matrix."""
        if not self.encoding.keeps_missing or sparse.issparse(X) or self.has_text:
            return self
        return replace(self, complete=tuple(np.flatnonzero(~np.isnan(X.min(axis=0))).tolist()))

    @lazy
    def names(self) -> list[str]:
        """The names of the caller's columns."""
        return [column.name for column in self.columns] or [f"x{k}" for k in range(self.width)]

    def name_of(self, key: Any) -> str:
        """Return the name of a column that is given by its name or its index."""
        is_place = not isinstance(key, str) and str(key) not in self.names
        return self.names[key] if is_place and 0 <= key < self.width else str(key)

    @lazy
    def has_text(self) -> bool:
        return any(column.kind == "text" for column in self.columns)

    @lazy
    def owners(self) -> list[int]:
        """For each encoded feature, the index of the input column that it comes from."""
        owners = [k for k, column in enumerate(self.columns) for _ in self.encoding.outputs(column)]
        return owners or list(range(self.width))

    @property
    def features(self) -> int:
        """The width of an encoded row."""
        return len(self.owners) if self.columns else self.width

    @property
    def kinds(self) -> list[str]:
        """For each encoded feature, its column's kind."""
        return [self.columns[k].kind if self.columns else "number" for k in self.owners]

    @property
    def outputs(self) -> list[str]:
        """The names of the encoded features."""
        names = [name for column in self.columns for name in self.encoding.outputs(column)]
        return names or list(self.names)

    def layout(self, classes: Sequence[Any]) -> Layout:
        columns = self.columns
        levels = (level for c in columns if c.kind != "text" for level in c.categories[:1000])
        return Layout(
            features=tuple(c.name for c in columns),
            numbers=frozenset(c.name for c in columns if c.kind in NUMERIC),
            categories=frozenset(c.name for c in columns if c.kind in ("category", "text")),
            named=self.named,
            origin=self.origin,
            width=self.width,
            words=frozenset(map(cells.key, levels)),
            classes=frozenset(map(cells.label_key, [*classes, *(self.origin.labels or ())])),
            exact=frozenset(c.name for c in columns if c.exact),
            dates={c.name: c.date_format for c in columns if c.date_format},
        )

    def checked(self, X: Any) -> Table | Matrix:
        """Return X as a table with the model's columns, or as a matrix that needs no encoding."""
        X = X.compute() if hasattr(type(X), "compute") else X  # Dask would compute each column.
        texts = from_texts(X, self.width == 1) if self.has_text else None
        X = texts or from_records(X, self._readings) or unmasked(X)
        if self._is_small_numeric_frame(X):
            array = np.asarray(X)  # One conversion is far quicker than one for each column.
            X = X if np.isnan(array).any() else array
        numeric = sparse.issparse(X) or (isinstance(X, np.ndarray | list) and _is_numbers(X))
        if not self.columns or (self._all_numeric and numeric):
            X = as_matrix(X, self.encoding.keeps_missing)
            self._require_width(X.shape)
            for k in self._with_units:  # This refuses numbers whose size shows another unit.
                numbers(self.columns[k], as_dense(X[:, [k]]).astype(float).ravel())
            return X
        table = self._table(X)
        given = set(table.names)
        if absent := [name for name in self._readings if name not in given]:
            raise InputError(f"the model needs the missing column(s) {listing(absent)}")
        if not len(table):
            raise InputError("X has no rows")
        return table

    def matrix(self, X: Any, training: bool = False) -> Matrix:
        """Check X against the training data, and encode it in the same way."""
        if isinstance(X := self.checked(X), Table):
            used = [column for column in self.columns if column.kind != "unused"]
            X = encode(used, X, training, self.encoding)
        if self.complete and not (training or sparse.issparse(X)) and np.isnan(X).any():
            gaps = np.isnan(X).any(axis=0)
            if names := [self.outputs[k] for k in self.complete if gaps[k]]:
                notice(
                    f"filled missing values in {listing(names, 5)}, which had none in training, "
                    "with the training rows' median"
                )
        return X

    def ordered(self, X: Table | Matrix) -> Table | Matrix:
        """Put the columns of a `checked` X in the model's order. Absent ones are all NaN."""
        if not isinstance(X, Table):
            return X
        given = dict(zip(X.names, X.columns, strict=True))
        columns = tuple(given.get(name, np.full(len(X), np.nan)) for name in self.names)
        return replace(X, names=tuple(self.names), columns=columns)

    def _is_small_numeric_frame(self, X: Any) -> bool:
        """Tell whether X is a few rows of pandas' plain numbers, in just the model's columns."""
        return (
            is_frame(X)
            and len(X) < _MAX_FAST_PATH_ROWS
            and set(self.kinds) == {"number"}
            and self._all_numeric
            and list(map(str, names_of(X))) == self.names
            and all(isinstance(t, np.dtype) and t.kind in "fiu" for t in getattr(X, "dtypes", [0]))
        )

    @lazy
    def _all_numeric(self) -> bool:
        return bool(self.columns) and all(column.kind in NUMERIC for column in self.columns)

    @lazy
    def _with_units(self) -> list[int]:
        """The places of the columns that were percentages or times."""
        units = {"%", *TIME_UNITS}
        return [k for k, c in enumerate(self.columns) if c.amounts and c.amounts.symbol in units]

    @lazy
    def _readings(self) -> dict[str, tuple[str, str | None]]:
        """How each column in use is read, by name."""
        return {column.name: column.reading for column in self.columns if column.kind != "unused"}

    def _table(self, X: Any) -> Table:
        """Match the columns of X to the model's by name if possible, and otherwise by position."""
        if isinstance(X, Table) and (X.origin.labels is not None or (X.named and self.named)):
            return X
        if sparse.issparse(X):
            raise InputError("the model was trained on a table with text: pass a DataFrame")
        columns = list(self.columns)
        if is_frame(X):
            if self.named and all(isinstance(name, str) for name in names_of(X)):
                # A column that the model does not use, such as that of the groups, may be absent.
                wanted = {*self._readings, *names_of(X)}
                known = {column.name: column for column in columns if column.name in wanted}
                # The training file's other columns, such as the label, may be there.
                others = set(self.origin.columns).difference(known)
                self._require_names([name for name in names_of(X) if name not in others], [*known])
                columns = [known.get(name, Column(name, "unused")) for name in names_of(X)]
            elif sorted(given := list(map(str, names_of(X)))) == sorted(self.names):
                columns.sort(key=lambda column: given.index(column.name))
        elif not isinstance(X, Table):
            X = np.asarray(X, dtype=object)
        if len(columns) == self.width:
            self._require_width(X.shape)
        table = X if isinstance(X, Table) else from_frame(X, [column.reading for column in columns])
        return table.renamed([column.name for column in columns])

    def _require_width(self, shape: tuple[int, ...]) -> None:
        if len(shape) != 2:
            rows = "a list of texts" if self.has_text else "rows and columns, or one row as a dict"
            raise InputError(f"X has shape {shape}. Reshape your data into {rows}")
        if shape[1] != self.width:
            raise InputError(
                f"X has {shape[1]} features, but FBetaSVC is expecting {self.width} features as "
                "input: pass the columns that it was trained on"
            )

    def _require_names(self, names: list[str], known: list[str]) -> None:
        """Refuse other columns, in the words that scikit-learn's checks look for."""
        if names == known:
            return
        message = "The feature names should match those that were passed during fit.\n"
        for title, listed in (
            ("unseen at fit time", set(names) - set(known)),
            ("seen at fit time, yet now missing", set(known) - set(names)),
        ):
            if listed:
                message += f"Feature names {title}:\n"
                message += "".join(f"- {name}\n" for name in sorted(listed)[:5])
        if set(names) == set(known):
            message += "Feature names must be in the same order as they were in fit.\n"
        raise InputError(message + "Pass X[model.feature_names_in_].")


def _is_numbers(X: Any) -> bool:
    try:
        return np.asarray(X).dtype.kind not in "OU"
    except ValueError:  # Its rows differ in length, as `as_matrix` will say.
        return True


def as_input(
    X: Any, missing: bool, unread: Collection[str] = (), texts: Collection[str] = ()
) -> Table | Matrix:
    """Convert training data to a table or a checked matrix. ``missing`` allows NaN in a matrix."""
    X = from_frame(X, unread=unread, texts=texts) if is_frame(X) else from_texts(X) or X
    if absent := set(texts) - set(X.names if isinstance(X, Table) else ()):
        raise InputError(
            f"text names {listing(sorted(absent))}, but X has no such column: pass a DataFrame "
            "that has, or leave text at None"
        )
    if not isinstance(X, Table):
        return as_matrix(X, missing)
    if not len(X):
        raise InputError(f"X is empty, with shape {X.shape}: training needs rows and columns")
    if len(set(X.names)) < len(X.names):
        twice = sorted({name for name in X.names if X.names.count(name) > 1})
        raise InputError(f"several columns are named {listing(twice)}: give each its own name")
    return replace(X, texts=X.texts | {*texts})


def origin_of(X: Any) -> Origin:
    """Return how the file was read, if X is from `read_data`."""
    return X.origin if isinstance(X, Table | SparseTable) else Origin()


def fit_schema(
    X: Table | Matrix,
    rows: Array,
    classes: Array,
    origin: Origin,
    encoding: Encoding,
    unread: Collection[str] = (),
) -> tuple[Schema, Matrix]:
    """Fit a schema on some ``rows`` of X, which have these ``classes``, and encode all of X."""
    schema = Schema(X.shape[1], origin=origin, encoding=encoding)
    if isinstance(X, Table):
        columns = fit_columns(X[rows], classes, encoding, unread)
        schema = replace(schema, columns=columns, named=X.named)
        X = schema.matrix(X, training=True)
    return schema.with_complete_features(X), X
