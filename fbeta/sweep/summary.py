"""Grouping, filtering and summarising a sweep's rows by their settings."""

import json
import math
import statistics
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from fbeta.errors import FBetaWarning, InputError
from fbeta.estimator import FBetaSVC
from fbeta.metrics import Scores
from fbeta.runtime.checks import listing, one_of
from fbeta.selection.degenerate import has_no_skill
from fbeta.sweep.identity import describe
from fbeta.sweep.results import COLUMNS, SETTINGS, VERSION_SUFFIX, Row, job_key


def _other(row: Row) -> dict[str, str]:
    return json.loads(row.get("other") or "{}")


def setting_names(rows: Sequence[Row]) -> list[str]:
    """List every setting of these rows, including those in the JSON column "other"."""
    others = [name for row in rows for name in _other(row)]
    names = dict.fromkeys(["method", *SETTINGS, *others])
    return [name for name in names if name != "make" and not name.endswith(VERSION_SUFFIX)]


def values_in(rows: Iterable[Row], column: str) -> list[Any]:
    """List a column's distinct values, in their order of appearance."""
    return list(dict.fromkeys(row[column] for row in rows))


def require_measure(measure: str) -> None:
    one_of("measure", measure, [name for name, kind in COLUMNS.items() if kind is not str])


def _with_versions(rows: list[Row], name: str) -> list[Row]:
    """Append a hash to each value of a setting that stands for several versions of user code."""
    keys = [name + VERSION_SUFFIX, *(["make"] if name == "method" else [])]
    hashes = ["".join(_other(row).get(key, "")[-8:] for key in keys) for row in rows]
    versions: dict[Any, set[str]] = {}
    for row, version in zip(rows, hashes, strict=True):
        versions.setdefault(row.get(name), set()).add(version)
    return [
        row | {name: f"{row[name]} #{version}"} if version and len(versions[row[name]]) > 1 else row
        for row, version in zip(rows, hashes, strict=True)
    ]


def tidy(given: Iterable[Row]) -> list[Row]:
    """Give every setting a column and every data set one name, and drop repeated jobs."""
    rows = list(given)
    if not all(isinstance(row, Mapping) for row in rows):
        raise InputError("these are no rows of results: pass what sweep or read_results returns")
    names = {row["data_hash"]: row["data"] for row in reversed(rows) if row.get("data_hash")}
    if any(names.get(row.get("data_hash"), row.get("data")) != row.get("data") for row in rows):
        rows = [row | {"data": names[row["data_hash"]]} for row in rows]
        rows = list({job_key(row): row for row in rows}.values())
    params = FBetaSVC(text=None).get_params()
    defaults = {
        k: describe(params.get(k, "default")) for k in setting_names(rows) if k not in COLUMNS
    }
    rows = [{k: _other(row).get(k, value) for k, value in defaults.items()} | row for row in rows]
    for name in ("method", "kernel", "criterion", "optimizer", "solver"):
        rows = _with_versions(rows, name)
    return rows


def matches(value: Any, wanted: Any) -> bool:
    """Whether a stored setting is the wanted one, whatever its type and letter case."""
    return describe(wanted).lower() in (describe(value).lower(), str(value).lower())


def filter_rows(rows: list[Row], where: Mapping[str, Any]) -> list[Row]:
    """Keep the `tidy` rows that have the value, or one of the values, given for each column."""
    for name, given in where.items():
        one_of("column", name, ["data", "seed", *setting_names(rows)])
        wanted = given if isinstance(given, list | tuple) else [given]
        values = values_in(rows, name)
        if absent := [one for one in wanted if not any(matches(value, one) for value in values)]:
            raise InputError(f"no job has {name} {listing(absent)}: they have {listing(values)}")
        rows = [row for row in rows if any(matches(row[name], one) for one in wanted)]
    return rows


def is_degenerate(row: Row) -> bool:
    """Whether a job gave all test rows one answer, or had no skill on them."""
    if row.get("tp") is None:  # It failed, or has several classes.
        return (row.get("test_fbeta") or 0) < (row.get("accept_everything") or 0) / 2
    scores = Scores(row["tp"], row["fp"], row["fn"], row["tn"], row["beta"])
    return scores.share in (0, 1) or has_no_skill(scores, tuned=row["threshold"] in ("auto", ""))


def varying_within(rows: Sequence[Row], by: str, names: Iterable[str]) -> list[str]:
    """Select the columns that vary even among rows that agree in the column ``by``."""
    count = len(values_in(rows, by))
    return [name for name in names if len({(row[by], row.get(name)) for row in rows}) > count]


def varying_settings(rows: Sequence[Row]) -> list[str]:
    """List the settings in which `tidy` rows differ, except those that follow from the method."""
    settings = varying_within(rows, "method", setting_names(rows))
    return ["method", *settings] if len(values_in(rows, "method")) > 1 else settings


def mixed_release_notes(rows: Iterable[Row]) -> list[str]:
    """Return a note if the rows come from several releases."""
    releases = sorted({row["release"] for row in rows if row.get("release")})
    if len(releases) < 2:
        return []
    listed = ", ".join(releases)
    return [f'These rows mix the releases {listed}, in which "auto" may find other models.']


def mixes_data_versions(rows: Iterable[Row]) -> bool:
    """Whether one name stands for different data."""
    versions = {(row["data"], row.get("data_hash")) for row in rows}
    return len(versions) > len({name for name, _ in versions})


def summarise(
    rows: Iterable[Row], by: Sequence[str], measures: Sequence[str] = ("test_fbeta",)
) -> list[Row]:
    """Compute the means and standard errors of ``measures``, for groups of rows.

    Returns
    -------
    list of dict
        One for each combination of the columns ``by``, which may be any swept settings. It has
        those, "jobs", "failed", "degenerate", and for each measure its mean under its own name and
        its standard error under that name plus "_se".
    """
    rows = tidy(rows)
    for note in mixed_release_notes(rows):
        warnings.warn(FBetaWarning(note), stacklevel=2)
    if rows and (unknown := [name for name in (*by, *measures) if name not in rows[0]]):
        raise InputError(f"these rows have no column {listing(unknown)}: see docs/formats.md")
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[name] for name in by), []).append(row)
    summary = []
    for key, members in groups.items():
        if mixes_data_versions(members):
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
