"""A sweep's rows by their settings: which there are, which vary, and means over the rest."""

import json
import math
import statistics
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from fbeta.errors import FBetaWarning, InputError
from fbeta.estimator import FBetaSVC
from fbeta.runtime.checks import listing, one_of
from fbeta.sweep.identity import describe
from fbeta.sweep.results import SETTINGS, VERSIONED, Row, key_of


def _other(row: Row) -> dict[str, str]:
    return json.loads(row.get("other") or "{}")


def setting_names(rows: Sequence[Row]) -> list[str]:
    """The settings by which these rows can be told apart."""
    more = dict.fromkeys(name for row in rows for name in _other(row))
    hidden = ("make", *SETTINGS)
    return ["method", *SETTINGS, *(k for k in more if not (k in hidden or k.endswith(VERSIONED)))]


def _with_versions(rows: list[Row], name: str) -> list[Row]:
    """If one value of a setting stands for several versions of a part, each gets its own."""
    keys = [name + VERSIONED, *(["make"] if name == "method" else [])]
    marks = ["".join(_other(row).get(key, "")[-8:] for key in keys) for row in rows]
    versions: dict[Any, set[str]] = {}
    for row, mark in zip(rows, marks, strict=True):
        versions.setdefault(row.get(name), set()).add(mark)
    return [
        row | {name: f"{row[name]} #{mark}"} if mark and len(versions[row[name]]) > 1 else row
        for row, mark in zip(rows, marks, strict=True)
    ]


def tidy(given: Iterable[Row]) -> list[Row]:
    """With a column for every setting, one name for each data set, and each job once."""
    rows = list(given)
    if not all(isinstance(row, Mapping) for row in rows):
        raise InputError("these are no rows of results: pass what sweep or read_results returns")
    names = {row["data_hash"]: row["data"] for row in reversed(rows) if row.get("data_hash")}
    if any(names.get(row.get("data_hash"), row.get("data")) != row.get("data") for row in rows):
        rows = [row | {"data": names[row["data_hash"]]} for row in rows]
        rows = list({key_of(row): row for row in rows}.values())
    usual = {name: describe(value) for name, value in FBetaSVC(text=None).get_params().items()}
    more = {name: usual.get(name, "default") for name in setting_names(rows)[1 + len(SETTINGS) :]}
    rows = [{k: _other(row).get(k, value) for k, value in more.items()} | row for row in rows]
    for name in ("method", "kernel", "criterion", "optimizer", "solver"):
        rows = _with_versions(rows, name)
    return rows


def is_named(value: Any, wish: Any) -> bool:
    """Whether a value of a setting is the one meant, however that was spelled."""
    return describe(wish).lower() in (describe(value).lower(), str(value).lower())


def filter_rows(rows: list[Row], where: Mapping[str, Any]) -> list[Row]:
    """The `tidy` rows that have the value, or one of the values, given for each column."""
    for name, wish in where.items():
        one_of("column", name, ["data", "seed", *setting_names(rows)])
        wishes = wish if isinstance(wish, list | tuple) else [wish]
        values = dict.fromkeys(row[name] for row in rows)
        if absent := [one for one in wishes if not any(is_named(k, one) for k in values)]:
            raise InputError(f"no job has {name} {listing(absent)}: they have {listing(values)}")
        rows = [row for row in rows if any(is_named(row[name], one) for one in wishes)]
    return rows


def is_degenerate(row: Row) -> bool:
    return "the model is degenerate" in row.get("warnings", "")


def varying_settings(rows: Sequence[Row]) -> list[str]:
    """The settings in which `tidy` rows differ. Named methods stand for what follows from them."""

    def differs(name: str) -> bool:
        return len({(row["method"], row[name]) for row in rows}) > len(methods)

    methods = {row["method"] for row in rows}
    settings = list(filter(differs, setting_names(rows)[1:]))
    return ["method", *settings] if len(methods) > 1 else settings


def mixed_releases(rows: Iterable[Row]) -> list[str]:
    releases = sorted({row["release"] for row in rows if row.get("release")})
    note = (
        f'These rows mix the releases {", ".join(releases)}, in which "auto" may find other models.'
    )
    return [note] if len(releases) > 1 else []


def mixes_versions(rows: Iterable[Row]) -> bool:
    """Whether one name stands for different data."""
    versions = {(row["data"], row.get("data_hash")) for row in rows}
    return len(versions) > len({name for name, _ in versions})


def summarise(
    rows: Iterable[Row], by: Sequence[str], measures: Sequence[str] = ("test_fbeta",)
) -> list[Row]:
    """Means and standard errors.

    Returns
    -------
    list of dict
        One for each combination of the columns ``by``, which may be any swept settings. It has
        those, "jobs", "failed", "degenerate", and for each measure its mean under its own name and
        its standard error under that name plus "_se".
    """
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for note in mixed_releases(rows := tidy(rows)):
        warnings.warn(FBetaWarning(note), stacklevel=2)
    if rows and (unknown := [name for name in (*by, *measures) if name not in rows[0]]):
        raise InputError(f"these rows have no column {listing(unknown)}: see docs/formats.md")
    for row in rows:
        groups.setdefault(tuple(row[name] for name in by), []).append(row)
    summary = []
    for key, members in groups.items():
        if mixes_versions(members):
            message = 'these rows mix versions of one data set: add "data_hash" to `by`'
            warnings.warn(FBetaWarning(message), stacklevel=2)
        entry = dict(zip(by, key, strict=True))
        entry |= {"jobs": len(members), "failed": sum(bool(row["error"]) for row in members)}
        entry["degenerate"] = sum(map(is_degenerate, members))
        for name in measures:
            values = [row[name] for row in members if row[name] is not None]
            entry[name] = entry[f"{name}_se"] = None
            with suppress(statistics.StatisticsError):
                entry[name] = statistics.fmean(values)
                entry[f"{name}_se"] = statistics.stdev(values) / math.sqrt(len(values))
        summary.append(entry)
    return summary
