"""Reports for people who must decide whether to use a model: a figure, and an HTML card."""

import os
import re
import textwrap
from collections.abc import Iterable, Mapping
from html import escape
from itertools import islice
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.data.encoding import Column
from fbeta.estimator import FBetaSVC
from fbeta.metrics import MacroScores, Scores, measures, score_rows
from fbeta.model.attributes import fitted
from fbeta.model.decision import Promise
from fbeta.model.drift import Summary
from fbeta.model.facts import facts
from fbeta.model.model import BinaryModel, Model
from fbeta.plots.figures import ACCENT, literal, panels, rendered
from fbeta.runtime.arrays import Array
from fbeta.runtime.atomic import FileKind, replacing
from fbeta.runtime.markup import html_table, printable

Scored = Scores | MacroScores
_MAX_BARS = 10
_MAX_CURVES = 3
_MAX_FINDINGS = 4


def _short(text: Any) -> str:
    return literal(text if len(text := str(text)) <= 28 else text[:27] + "…")


def _percent(share: float, _: Any) -> str:
    return f"{100 * share:.3g}%"


def _upper_limit(share: float) -> float:
    """Choose the limit of an axis of shares, which are all small if positives are rare."""
    return share if 0 < share < 1 else 1.02


def _draw_tradeoff(ax: Any, binary: BinaryModel, tested: Scored | None) -> None:
    curve = binary.outlook.tradeoff()
    chosen = binary.outlook.scores(binary.threshold)
    ax.plot(curve.recall, curve.precision, label="other thresholds")
    prevalence = chosen.accept_everything().precision
    ax.axhline(prevalence, color="0.5", linestyle=":", label="flagging at random")
    counts = (
        f"chosen: {chosen.tp:,.0f} found, {chosen.fn:,.0f} missed,\n"
        f"{chosen.fp:,.0f} false alarms, {chosen.tn:,.0f} rightly passed"
    )
    ax.plot(chosen.recall, chosen.precision, "*", color=ACCENT, markersize=14, label=counts)
    if tested is not None:
        ax.plot(tested.recall, tested.precision, "D", color="k", label="on held-out rows")
    # The first few flags have an erratic precision, so they do not set the scale.
    steady = curve.precision[curve.recall >= 0.1]
    highest = max(*steady, chosen.precision, (tested or chosen).precision)
    ax.set(xlim=(0, 1.02), ylim=(0, _upper_limit(1.6 * highest)))
    ax.set_title("Finding more costs more false alarms")
    ax.set_xlabel("share of the positives found (recall)")
    ax.set_ylabel("share of flags that are right (precision)")
    ax.xaxis.set_major_formatter(_percent)
    ax.yaxis.set_major_formatter(_percent)
    ax.legend(fontsize="small")


def _draw_classes(ax: Any, model: Model) -> None:
    estimate: Any = model.estimate()
    sizes = np.array([scores.tp + scores.fn for scores in estimate.per_class])
    largest = np.argsort(-sizes, kind="stable")[:_MAX_BARS]
    count = len(largest)
    places = np.arange(count)
    ax.barh(places - 0.2, [estimate.per_class[k].recall for k in largest], 0.4, label="found")
    precisions = [estimate.per_class[k].precision for k in largest]
    ax.barh(places + 0.2, precisions, 0.4, label="right when flagged")
    ax.set_yticks(places, [f"{_short(model.labels.titles[k])} ({sizes[k]:,.0f})" for k in largest])
    which = "each class is" if count == len(sizes) else f"the {count} largest classes are"
    ax.set(xlim=(0, 1), ylim=(count + 0.6, -0.6), title=f"How well {which} told")
    ax.xaxis.set_major_formatter("{x:.0%}")
    ax.legend(fontsize="small", loc="lower right", ncols=2)


def _draw_calibration(ax: Any, binaries: tuple[BinaryModel, ...]) -> None:
    p = np.concatenate([b.outlook.probability(b.left_out().values) for b in binaries])
    actual = np.concatenate([binary.left_out().positive for binary in binaries])
    weight = np.concatenate([binary.outlook.weight for binary in binaries])
    # Each bin expects the same number of positives, so that a rare class still gives several.
    count = int(np.clip(actual.sum() // 15, 3, 10))
    order = p.argsort()
    expected = np.cumsum((weight * p)[order])
    edges = expected.searchsorted(expected[-1] * np.arange(1, count) / count)
    bins = [rows for rows in np.split(order, edges) if len(rows)]
    predicted = [np.average(p[rows], weights=weight[rows]) for rows in bins]
    observed = [np.average(actual[rows], weights=weight[rows]) for rows in bins]
    top = min(1, _upper_limit(1.15 * max(*predicted, *observed)))
    ax.plot([0, top], [0, top], ":", color="0.5", label="perfect")
    ax.plot(predicted, observed, "o", label="this model")
    ax.set(xlabel="probability given", ylabel="share that were positive")
    ax.set_title("Can its probabilities be trusted?")
    ax.xaxis.set_major_formatter(_percent)
    ax.yaxis.set_major_formatter(_percent)
    ax.legend(fontsize="small")


def _draw_periods(ax: Any, model: Model, tested: Scored | None) -> None:
    periods = model.by_period()
    names = [literal(first) for first, _, _ in periods]
    parts = [scores for *_, scores in periods]
    low, high = model.estimate().interval()
    ax.axhspan(low, high, color="C0", alpha=0.15, label="to expect later")
    ax.plot([scores.fbeta for scores in parts], "o-", label="this model")
    if tested is not None:
        names.append("held out")
        parts.append(tested)
    trivial = [scores.accept_everything().fbeta for scores in parts]
    ax.plot(trivial, "_", color="0.5", markersize=12, label="flagging every row")
    if tested is not None:
        ax.plot(len(periods), tested.fbeta, "D", color="k")
    ax.set_xticks(range(len(names)), names, rotation=30, ha="right", rotation_mode="anchor")
    highest = max(high, *trivial, *(scores.fbeta for scores in parts))
    ax.set(xlabel="start of the period", ylabel=f"F{model.beta:g}")
    ax.set(ylim=(0, _upper_limit(1.5 * highest)), title="How it did in each period")
    ax.legend(fontsize="small")


def _values_across(summary: Summary) -> Array:
    """Choose values that span a column, without its extremes unless it has no others."""
    known = np.unique([*summary.common, *summary.edges[1:-1]])
    known = known if len(known) > 1 else np.union1d(known, summary.edges)
    is_few_integers = not np.any(known % 1) and np.ptp(known) < 20
    return known if is_few_integers else np.union1d(known, np.linspace(known[0], known[-1], 20))


def _draw_partial_dependence(ax: Any, model: Model, profile: Any, name: str) -> None:
    """Plot the mean probability of the typical rows, as one column is set to each value."""
    schema = model.schema
    binary = model.only()
    place = schema.names.index(name)
    column = schema.columns[place] if schema.columns else Column(name, "number")
    features = np.flatnonzero(np.equal(schema.owners, place))
    if levels := column.categories[:_MAX_BARS]:
        values = schema.encoding.levels(column, np.arange(len(levels)))
    else:
        values = _values_across(profile.summaries()[name])

    def probability(value: Any) -> float:
        rows = profile.typical.copy()
        rows[:, features] = value
        return float(binary.outlook.probability(binary.machine.values(rows)).mean())

    probabilities = list(map(probability, values))
    if levels:
        ax.barh(
            range(len(levels)), probabilities, tick_label=[_short(k or "(missing)") for k in levels]
        )
        ax.invert_yaxis()
        ax.set(xlabel="probability of a positive", ylabel=_short(name))
    else:
        ax.plot(values.astype("datetime64[s]") if column.kind == "date" else values, probabilities)
        if profile.summaries()[name].missing:
            probabilities.append(
                probability(np.nan if schema.encoding.keeps_missing else column.fill)
            )
            ax.axhline(probabilities[-1], color=ACCENT, linestyle="--", label="if it is missing")
            ax.legend(fontsize="small")
        ax.set(xlabel=_short(name), ylabel="probability of a positive")
        ax.set_ylim(0, 1.1 * max(probabilities))
        if column.kind == "date" or abs(values[-1]) > 1e4:
            ax.tick_params(axis="x", labelrotation=30)
    (ax.xaxis if levels else ax.yaxis).set_major_formatter(_percent)
    title = "If only this column changed"
    if sign := model.monotone.get(name):
        title += f"\n(by rule, it never {'falls' if sign > 0 else 'rises'})"
    ax.set_title(title)


def _draw_effects(ax: Any, model: Model, sizes: dict[str, float]) -> None:
    bars = ax.barh(range(len(sizes)), list(sizes.values()), tick_label=list(map(_short, sizes)))
    ax.invert_yaxis()
    ax.set(xlabel="typical effect on the score", title="What it goes by")
    if not model.profile or len(model.binaries) > 1 or not sparse.issparse(model.profile.typical):
        return
    (totals,) = model.profile.relevances()
    against = [bar for bar, name in zip(bars, sizes, strict=True) if totals[name] < 0]
    for bar in against:
        bar.set(color="0.6")
    if against:
        ax.legend(against[:1], ["speaks against"], fontsize="small")


def _add_captions(figure: Any, model: Model, tested: Scored | None) -> None:
    estimate = model.estimate()
    left_out = model.binaries[0].left_out()
    recall, precision = (
        "{:.0%} ({:.0%} to {:.0%})".format(getattr(estimate, k), *estimate.interval(measure=k))
        for k in ("recall", "precision")
    )
    which = "each class, on average"
    if len(model.binaries) == 1:
        which = f"the rows labelled {_short(model.labels.named[0])}"
    title = (
        f"On {'later' if left_out.periods else 'new'} rows, expect this model to find {recall} of "
        f"{which},\nand {precision} of its flags to be right"
    )
    if tested is not None:
        title += (
            f".\nOn held-out rows it found {tested.recall:.0%}, and {tested.precision:.0%} of its "
            f"flags were right (F{model.beta:g} {tested.fbeta:.2f}, estimated {estimate.fbeta:.2f})"
        )
    if any(finding.is_warning for finding in model.findings):
        title = f"Read the warning below before you trust these figures.\n{title}"
    figure.suptitle(title)
    note = "Estimated on training rows that it was not allowed to see"
    if left_out.periods:
        note += ", each period from its past (the first from the others)"
    note += ". Ranges are 90% intervals."
    if model.profile is None:
        note += " This model holds no rows by which to show its columns."
    rules = "; ".join(dict.fromkeys(map(str, model.rules)))
    lines = [f"{note} The threshold is set for {rules}."]
    # What changes the meaning of the estimate comes before notes on single columns.
    noted = sorted(
        model.findings, key=lambda one: (not one.is_warning, one.action not in ("times", "groups"))
    )
    lines += [f"{'Warning' if one.is_warning else 'Note'}: {one}" for one in noted[:_MAX_FINDINGS]]
    if len(noted) > _MAX_FINDINGS:
        lines.append(f"fbeta inspect lists {len(noted) - _MAX_FINDINGS} more.")
    width = int(15 * figure.get_figwidth())
    wrapped = [literal(part) for line in lines for part in textwrap.wrap(line, width)]
    figure.set_figheight(figure.get_figheight() + 0.15 * len(wrapped))
    figure.supxlabel("\n".join(wrapped), fontsize="small", x=0.01, ha="left", ma="left")


def _report_panels(model: Model, tested: Scored | None) -> Any:
    """Make the figure of a `report`, without its captions."""
    effects = dict(islice(model.leading().items(), _MAX_BARS))
    is_binary = len(model.binaries) == 1
    has_periods = model.binaries[0].left_out().periods is not None
    # Every monotone column gets a curve, and so do the first few columns that are not text.
    used = {model.schema.names[place] for place in model.schema.owners}
    texts = {column.name for column in model.schema.columns if column.kind == "text"}
    first = [name for name in effects if name not in texts][: _MAX_CURVES - has_periods]
    curves = list(dict.fromkeys([*(name for name in model.monotone if name in used), *first]))
    if not is_binary or (model.profile and sparse.issparse(model.profile.typical)):
        curves = []

    axes = panels(2 + has_periods + bool(effects) + len(curves))
    if has_periods:
        _draw_periods(axes.pop(2), model, tested)
    if is_binary:
        _draw_tradeoff(axes[0], model.only(), tested)
    else:
        _draw_classes(axes[0], model)
    _draw_calibration(axes[1], model.binaries)
    if effects:
        _draw_effects(axes[2], model, effects)
    for ax, name in zip(axes[3:], curves, strict=True):
        _draw_partial_dependence(ax, model, model.profile, name)
    return axes[0].figure


def report(model: FBetaSVC, tested: Scored | None = None) -> Any:
    """Make a figure of the precision-recall curve, the calibration, and the columns' effects.

    It needs no data, since it draws on the left-out values and the typical rows in the model.
    It also shows the score in each period of ``times``, and the ``scores`` on any ``tested`` rows.
    """
    figure = _report_panels(fitted(model), tested)
    _add_captions(figure, fitted(model), tested)
    return figure


_START = (
    '<!DOCTYPE html>\n<html lang="en"><meta charset="utf-8"><meta name="generator" content="fbeta">'
)
CARD = FileKind("a model card", lambda file: file.read(len(_START)) == _START.encode())
_HEAD = """<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'">
<title>Model card</title><style>
body { font: 16px/1.45 system-ui, sans-serif; max-width: 62em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; display: block; overflow-x: auto }
th, td { padding: .25em .8em; border-bottom: 1px solid #ddd; text-align: left }
td + td { white-space: nowrap }
p, li, h1 { overflow-wrap: anywhere } svg { max-width: 100%; height: auto }
.warning { background: #fde8e6; border-left: 5px solid #c0392b; padding: .6em 1em }
</style>"""

_LEGEND = (
    "Recall is the share of the positives that are found, and precision the share of the flags "
    "that are right. Each training row was scored without itself. Ranges are 90% intervals."
)


def _tag(tag: str, text: Any, style: str = "") -> str:
    opening = f'{tag} class="{style}"' if style else tag
    return f"<{opening}>{escape(printable(str(text)))}</{tag}>"


def _bullets(texts: Iterable[Any]) -> str:
    return f"<ul>{''.join(_tag('li', text) for text in texts)}</ul>"


def _score_table(found: Mapping[str, Mapping[str, Any]], beta: float) -> str:
    titled = [(printable(title), record) for title, record in found.items()]
    columns = ("recall", "precision", "fbeta", "accept_everything", "auc", "average_precision")
    header, *rows = score_rows(
        titled, beta, columns, with_intervals=True, accept_everything="if all were flagged"
    )
    return html_table(header, rows)


def _about(known: Mapping[str, Any]) -> list[str]:
    data = known["data"]
    rows = f"{data['rows']:,} rows and " if data["rows"] else ""
    file = f"{data['name']} ({data['bytes']:,} bytes)" if data["name"] else "a table in memory"
    return [
        f"Trained on {file}, with {rows}{data['columns']:,} columns",
        *([f"SHA-256 of the data: {data['sha256']}"] if data["sha256"] else ()),
        f"Trained by fbeta {known['release']}, with the {known['kernel']} kernel",
        f"The threshold is set for {known['rule']}",
        *(
            f"By rule, the score never {'falls' if sign > 0 else 'rises'} as {name} rises"
            for name, sign in known["monotone"].items()
        ),
    ]


def _inline_svg(model: Model, tested: Scored | None) -> str:
    """Render the panels as SVG, so that the browser draws the columns' names in its own fonts."""
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    svg = rendered(_report_panels(model, tested), "svg", metadata=no_metadata).decode()
    title = _tag("title", "The trade-off, the calibration, and the effects of columns")
    # HTML needs neither the XML prologue nor the namespaces.
    return re.sub(r'(?s).*?<svg .*?(width=.*?viewBox=".*?").*?>', rf"<svg \1>{title}", svg, count=1)


def card(
    model: FBetaSVC,
    path: str | os.PathLike[str],
    tested: Scored | None = None,
    subgroups: Mapping[str, Scored] | None = None,
) -> None:
    """Write an HTML page with the model's data, threshold, findings, estimate, effects and limits.

    The page needs no other file and runs no script.
    It also shows the ``scores`` on any ``tested`` rows, and on ``subgroups`` by their names.
    """
    inner = fitted(model)
    known = facts(inner)
    warned = [one["text"] for one in known["findings"] if one["warning"]]
    noted = [one["text"] for one in known["findings"] if not one["warning"]]
    overall = {"estimated": known["estimate"]} | ({"tested": measures(tested)} if tested else {})
    promise = tested and Promise.of(inner.rules[0], tested)
    estimate, titles = inner.estimate(), known["finds"]
    per_class = estimate.per_class if isinstance(estimate, MacroScores) else ()
    tables = {
        "By class": {name: measures(own) for name, own in zip(titles, per_class, strict=False)},
        "By period": {f"{own['from']} to {own['to']}": own for own in known["periods"]},
        "By subgroup": {str(name): measures(own) for name, own in (subgroups or {}).items()},
    }
    parts = [
        _tag("h1", f"A model that finds rows labelled {', '.join(titles[:10])}"),
        *(_tag("p", f"Warning: {text}", "warning") for text in warned),
        _bullets(_about(known)),
        _tag("h2", "What to expect" + (", if the warning does not apply" if warned else "")),
        _tag("p", _LEGEND),
        _score_table(overall, inner.beta),
        _tag("p", f"On the tested rows, the rule asked for {promise}.") if promise else "",
        *(_tag("h2", name) + _score_table(own, inner.beta) for name, own in tables.items() if own),
        _tag("h2", "What the fit found in the data"),
        _bullets(noted or ["Nothing else." if warned else "Nothing."]),
        _tag("h2", "What it goes by"),
        _inline_svg(inner, tested),
        _tag("h2", "Limits"),
        _bullets(known["limits"]),
    ]
    with replacing(path, CARD) as file:
        file.write("\n".join([_START, _HEAD, *parts, "</html>\n"]).encode(errors="replace"))
