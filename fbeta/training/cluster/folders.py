"""Reading a folder of Parquet files as a Dask DataFrame, with the same labels as a local read."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fbeta.errors import InputError
from fbeta.io import arrow, targets
from fbeta.io.arrow import Folder, Part
from fbeta.io.files import ReadBudget
from fbeta.runtime.checks import import_extra
from fbeta.training.cluster import tasks

#: The approximate size of a partition, once it is decompressed.
PARTITION_BYTES = 2**27


def _read_part(folder: Folder, part: Part, only: Collection[str]) -> Any:
    return folder.table(part, ReadBudget(part.name), only=only)


def cells_in(folder: Folder, part: Part, name: str) -> list[str]:
    return list(arrow.cells_of(_read_part(folder, part, [name])[name], True))


def _count_in_part(folder: Folder, part: Part, name: str) -> Counter[str]:
    return Counter(cells_in(folder, part, name))


def count_cells(folder: Folder, name: str) -> Counter[str]:
    """Count each distinct cell of a column."""
    bare = replace(folder, parts=[])  # A task need not carry the list of all parts.
    jobs = [tasks.task(partial(_count_in_part, bare, part, name)) for part in folder.parts]
    return sum(tasks.Runner().results("reading the labels", jobs), Counter())


def classes_by_cell(counted: Counter[str], declared: bool) -> dict[str, Any]:
    """Map each cell to its class, leaving out the cells that mean a missing label."""
    cells = [cell for cell, _ in counted.most_common()]
    kept = np.array(cells, object)[targets.has_label(cells, None if declared else (), None)]
    return dict(zip(kept, targets.parse_labels(list(kept), ".", declared)[0].tolist(), strict=True))


def _to_pandas(
    folder: Folder, levels: Collection[str], label: str, classes: Mapping[str, Any], table: Any
) -> Any:
    pyarrow = import_extra("pyarrow", "cluster")
    columns = {}
    for field in folder.schema:
        column = table[field.name].cast(field.type)
        if fault := arrow.time_fault(column):
            raise InputError(f"column {field.name!r} {fault}")
        columns[field.name] = column.dictionary_encode() if field.name in levels else column
    found = [classes.get(cell) for cell in arrow.cells_of(table[label], True)]
    columns[label] = pyarrow.array(found, pyarrow.array(classes.values()).type)
    return pyarrow.table(columns).filter(columns[label].is_valid()).to_pandas(date_as_object=False)


def read_frame(
    folder: Folder,
    used: Collection[str],
    levels: Collection[str],
    label: str,
    classes: Mapping[str, Any],
) -> Any:
    """Read the ``used`` columns of the labelled rows. The columns ``levels`` become categorical."""
    dask = import_extra("dask.dataframe", "cluster")
    bare = replace(folder, parts=[])
    convert = partial(_to_pandas, bare, levels, label, classes)
    meta = dask.utils.clear_known_categories(convert(folder.schema.empty_table()))
    readers = [partial(_read_part, bare, part, used) for part in folder.parts]
    return dask.from_map(lambda read: convert(read()), readers, meta=meta, enforce_metadata=False)
