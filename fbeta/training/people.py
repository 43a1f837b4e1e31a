"""A column that identifies people gives the groups, and is never stored."""

from dataclasses import replace

import numpy as np

from fbeta.data.identifiers import groups_by, is_person
from fbeta.data.table import Table
from fbeta.errors import InputError
from fbeta.findings import Finding, finding, note
from fbeta.predict.model import Model
from fbeta.predict.outlook import Outlook
from fbeta.runtime.checks import listing
from fbeta.training.settle import Method
from fbeta.training.table import Labelled
from fbeta.units.proposals import Change


def without_people(table: Labelled, method: Method) -> tuple[Labelled, list[Change]]:
    """The table without such columns, unless rows are kept, and the groups that they gave."""
    if method.keeps_rows or not isinstance(X := table.X, Table):
        return table, []
    used, changes = table.used, list[Change]()
    for name, values in zip(X.names, X.columns, strict=True):
        if name in {*table.unread, *method.texts, *X.dates} or not is_person(
            name, values[used], table.classes
        ):
            continue
        change = Change((name,), groups=(groups := groups_by(values)), people=True)
        grouped = table.declaring(change)
        sizes = [
            np.bincount(one).max()
            for one in (groups, grouped.units.subjects(used, True).numbers(len(X)))
        ]
        # Chains through other groups can link most rows, and then nothing could be left out.
        if sizes[0] > 1 and sizes[1] <= max(sizes[0], len(X) / 2) and not method.single_rows:
            table, changes = grouped, [*changes, change]
        else:
            table = replace(table, unread=grouped.unread)
            note("people", name)
    if table.unread >= set(X.names):
        raise InputError(
            f"the only columns, {listing(X.names)}, identify people: add others, or use "
            "keep_rows=True"
        )
    return table, changes


def finding_of_people(change: Change, model: Model) -> Finding:
    """With the F-beta that an offset for each person would add for those who come again."""
    gains = []
    for binary in model.by_row().binaries:
        rows, outlook = binary.left_out(), binary.outlook
        groups, p = np.asarray(change.groups)[rows.rows], outlook.probability(rows.values)
        residual, curvature = (
            np.bincount(groups, x)[groups] - x for x in (rows.positive - p, p - p * p)
        )
        known = replace(
            rows, values=outlook.sigmoid.logits(rows.values) + residual / (curvature + 1)
        )
        gains.append(Outlook(known, model.beta).expected_fbeta() - outlook.expected_fbeta())
    after = model.estimate().fbeta
    before = min(1.0, after + max(0.0, float(np.mean(gains))))
    return finding("subjects", *change.columns, before=before, after=after, routed=False)
