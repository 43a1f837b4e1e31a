"""Findings: what a fit noticed and what it did about it, with the message for each kind."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from fbeta.errors import ConvergenceWarning, DataNotice, FBetaWarning
from fbeta.metrics import is_weighted
from fbeta.runtime import notices
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import listing
from fbeta.selection.degenerate import DEGENERATE
from fbeta.selection.paper import SEARCH_WARNING, SOLVER_WARNING


class _Kind(NamedTuple):
    """A kind of finding: the template of its message, what the fit did, and its warning's class."""

    text: str
    action: str = "none"
    category: type[FBetaWarning] = DataNotice


def _left_out(text: str) -> _Kind:
    return _Kind("column {columns} " + text, "left out")


def _warned(text: str, category: type[FBetaWarning] = FBetaWarning) -> _Kind:
    return _Kind(text, category=category)


class _Unit(NamedTuple):
    """Phrases for a unit that the fit found: the evidence, rows of new and of known units.

    ``action`` is the argument of ``fit`` that would declare such units.
    """

    seen: str
    new: str
    known: str
    action: str


_UNITS = {
    "dates": _Unit(
        "the labels change with the dates in column {columns}",
        "later rows",
        "from within the training period",
        "times",
    ),
    "row order": _Unit(
        "consecutive rows have similar labels, as rows in time order do",
        "later rows",
        "whose {columns} is within that of training",
        "times",
    ),
    "subjects": _Unit(
        "column {columns} identifies someone or something with several rows",
        "rows with a new {columns}",
        "with a known {columns}",
        "groups",
    ),
    "clusters": _Unit(
        "the rows lie in tight clusters, as one person's rows or noisy copies do",
        "new clusters",
        "within a known cluster",
        "groups",
    ),
    "disputed duplicates": _Unit(
        'equal rows differ in label, so they are no copies (unless duplicates="merge")',
        "unseen rows",
        "that equal a training row",
        "groups",
    ),
}


def _unit_message(unit: _Unit, found: "Finding") -> str:
    if found.falls:
        return (
            f"{unit.seen}. The estimate of {{before:.2f}} is for rows like these, and F-beta may "
            f"fall to {{after:.2f}} for {unit.new}, so the interval covers both. Before a promise, "
            f"say which you mean: pass {unit.action}= to fit, or use assume_independent=True"
        )
    text = f"{unit.seen}, so the estimate of {{after:.2f}} is for {unit.new}. "
    if found.figures["routed"]:
        return text + (
            f"The ordinary fit answers rows {unit.known}, and expects an F-beta of {{before:.2f}}. "
            "If all new rows are like that, use assume_independent=True"
        )
    if unit.action == "times":  # Only models of earlier releases have this.
        return text + "It would seem {before:.2f} otherwise"
    return text + (
        f"Rows {unit.known} could score {{before:.2f}}, but only with a model that may describe "
        "single people: to allow that, use keep_rows=True"
    )


_DUPLICATES = (
    "{copies:,} of {rows:,} rows are duplicates (exact or near copies of other rows): each set of "
    "them counts as one row"
)
_OVERSAMPLED = (
    "{{made:,}} of the {{rows:,}} rows of class {{label}} {}, so they are left out: beta and the "
    "threshold do the job of oversampling. If they are real, use assume_independent=True"
)
_LEAK = "column {columns} gives the label away, "
_DROP_IT = ": drop it (--ignore), unless new rows will have it before their label is known"
_REMEDIES = {
    "features": "check that the features tell the classes apart",
    "search": 'leave C, sigma and threshold at "auto", and check that the features tell the '
    "classes apart",
    "criterion": 'try criterion="span" and threshold="auto", or another start',
}

_KINDS = {
    # Columns.
    "empty": _left_out("is empty, so it is left out: to keep it, fill in some values"),
    "ids": _left_out(
        "looks like ids, so it is left out: to keep it, use --numeric, or in a DataFrame make it "
        "floats under a name that is not like id"
    ),
    "names": _left_out(
        "looks like ids or names, so it is left out: to keep it, use --categorical, or in a "
        "DataFrame make it categorical. Levels with under five rows also need keep_rows=True"
    ),
    "people": _left_out("identifies people, so it is left out: to keep it, use keep_rows=True"),
    "prose": _left_out(
        "looks like free text, so it is left out: to use its words, name it with --text, "
        "FBetaSVC(text=) or read_data(text=); --categorical keeps it whole"
    ),
    "useful prose": _Kind(
        "column {columns} is free text whose words tell the classes apart, so they are used: to "
        "leave it out, use --ignore or FBetaSVC(text=None)",
        "used as text",
    ),
    "recurring ids": _Kind(
        "column {columns} looks like ids that recur, so it is read as categories: for a number, "
        "use --numeric, or in a DataFrame make it floats",
        "used as categories",
    ),
    "rare levels": _left_out(
        "has no category or word that five rows or groups share, so it is left out: to use it, "
        "use keep_rows=True"
    ),
    "many categories": _Kind(
        "column {columns} has {levels:,} categories: only the {kept} commonest are told apart",
        "pooled",
    ),
    # Labels.
    "common positive": _Kind(
        "the positive class is taken to be {label}, although {share:.0%} of the rows have it: name "
        "the class to find with pos_label. Some of scikit-learn's wrappers renumber the labels, so "
        "give those a y in which 1 is that class"
    ),
    "constant labels": _Kind("the label(s) {labels} {how} occur, so they are {how} predicted"),
    "copy of the label": _Kind(_LEAK + "as a copy or a consequence of it would" + _DROP_IT),
    "telling gaps": _Kind(_LEAK + "since it is missing for exactly one class" + _DROP_IT),
    "class weights": _Kind(
        "the sample weights only favour the rarer class, so they weight the training alone: the "
        "threshold and the estimate are for the rows as they came. To catch more positives raise "
        "beta. For another share of positives, move the threshold with prevalence=",
        "weighted",
    ),
    "rare weights": _Kind(
        "under five rows or groups have unusual sample weights, which the model would reveal, so "
        "those count as the nearest usual weight: to keep them, use keep_rows=True",
        "replaced",
    ),
    "weights": _Kind("the threshold and the estimate count each row by its weight", "weighted"),
    # Rows that depend on each other.
    "groups": _Kind("the estimate is for new groups, as they were declared", "left out"),
    "copies": _Kind(_DUPLICATES + '. If they are separate cases, use duplicates="keep"', "merged"),
    "duplicates": _Kind(
        _DUPLICATES + ", and the estimate is for unseen rows. If new rows repeat as these do, "
        'expect an F-beta of {repeating:.2f}. Use duplicates="merge" for copies, or '
        'duplicates="keep" for separate cases',
        "merged",
    ),
    "rounded copies": _Kind(
        "{copies:,} of {rows:,} rows are duplicates (rounded copies of other rows), so they are "
        'left out. If they are separate cases, use duplicates="keep"',
        "dropped",
    ),
    "interpolated": _Kind(_OVERSAMPLED.format("lie between two others, as SMOTE's do"), "dropped"),
    # Only models of earlier releases have this kind.
    "noisy copies": _Kind(_OVERSAMPLED.format("are noisy copies of others"), "dropped"),
    **{kind: _Kind("", unit.action) for kind, unit in _UNITS.items()},
    "dependent rows": _warned(
        "the estimate may be far too good, since the rows depend on each other ({sign}), and this "
        "fit cannot allow for that: pass times= or groups=, with the default criterion"
    ),
    "single group": _warned(
        "all {side} rows are in one group, so the estimate is for more rows of that group, and "
        "may be far too good for others: collect more groups"
    ),
    "seen by the kernel": _warned(
        "the estimate may be too good, since the fitted kernel was learned on some of these rows: "
        "score the model on others"
    ),
    # The fit.
    "paper's machine": _Kind(
        "since {setting} is given, the kernel is RBF, which keeps training rows and seldom suits "
        'categories or dates: to choose, give kernel="learned" or kernel="rbf"'
    ),
    "solver": _warned(SOLVER_WARNING, ConvergenceWarning),
    "search": _warned(SEARCH_WARNING, ConvergenceWarning),
    "rounding": _warned(
        "C = {C:g} is too large for a kernel in {digits}, whose rounding moves the decision values "
        "by {error:.2g} or more: lower C",
        ConvergenceWarning,
    ),
    **{kind: _warned(text) for kind, text in DEGENERATE.items()},
    "few cases": _warned(
        "with only {cases} the estimate is unreliable (often off by 0.2 or more), and so is the "
        "threshold: collect more"
    ),
}


@dataclass(frozen=True)
class Finding:
    """Something that a fit noticed. ``str`` puts it in a sentence.

    Attributes
    ----------
    kind : str
    columns : tuple of str
        The columns that it is about.
    figures : dict
        What was measured. With several classes, "class" may name the one concerned.
    action : str
        What the fit did about it, or "none".
    """

    kind: str
    columns: tuple[str, ...] = ()
    figures: Mapping[str, Any] = field(default_factory=dict)
    action: str = "none"

    @property
    def is_warning(self) -> bool:
        """Whether it casts doubt on the model, rather than being only a notice."""
        return _KINDS[self.kind].category is not DataNotice

    @property
    def falls(self) -> dict[str, float]:
        """For each measure, how far below the estimate the rows of new units may score."""
        return {name: float(fall) for name, fall in dict(self.figures.get("falls", ())).items()}

    def __str__(self) -> str:
        words = {**self.figures, "columns": listing(self.columns)}
        words["remedy"] = _REMEDIES.get(self.figures.get("remedy", ""))
        unit = _UNITS.get(self.kind)
        text = _unit_message(unit, self) if unit else _KINDS[self.kind].text
        which = f"class {self.figures['class']}: " if "class" in self.figures else ""
        return which + text.format_map(words)

    def warning(self) -> FBetaWarning:
        warning = _KINDS[self.kind].category(str(self))
        warning.finding, warning.kind = self, self.kind
        warning.subject = self.figures.get("class") or listing(self.columns[:1])
        return warning


def finding(kind: str, *columns: str, **figures: Any) -> Finding:
    return Finding(kind, columns, figures, _KINDS[kind].action)


def weighting(weight: Array) -> tuple[Finding, ...]:
    """Return the finding that an estimate is weighted, if it is. It is stored, but not shown."""
    return (finding("weights"),) if is_weighted(weight) else ()


def note(kind: str, *columns: str, **figures: Any) -> None:
    """Report a finding as a warning. A fit stores those that are reported while it runs."""
    notices.warn(finding(kind, *columns, **figures).warning())


def of_class(warning: Warning, label: Any) -> Warning:
    """Return the same warning, marked with the class that it is about."""
    if not (isinstance(warning, FBetaWarning) and (found := warning.finding)):
        return warning
    return replace(found, figures={**found.figures, "class": repr(label)}).warning()


@contextmanager
def kept() -> Iterator[list[Finding]]:
    """Collect the findings of a block that succeeds. They still reach the caller as warnings."""
    found = list[Finding]()
    with notices.collected() as warnings:
        yield found
    found += [w.finding for w in warnings if isinstance(w, FBetaWarning) and w.finding]
    notices.warn(*warnings)
