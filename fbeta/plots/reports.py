"""One page for people who have to decide whether to use a model."""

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

_LEADING, _CURVES, _LEVELS, _FINDINGS = 10, 3, 8, 4


def _short(text: Any) -> str:
    return literal(text if len(text := str(text)) <= 28 else text[:27] + "…")


def _percent(share: float, _: Any) -> str:
    return f"{100 * share:.3g}%"


def _ceiling(share: float) -> float:
    """The upper limit of an axis of shares, which are all small if positives are rare."""
    return share if 0 < share < 1 else 1.02


def _tradeoff(ax: Any, binary: BinaryModel, tested: Scores | MacroScores | None) -> None:
    curve = binary.outlook.tradeoff()
    chosen = binary.outlook.scores(binary.threshold)
    ax.plot(curve.recall, curve.precision, label="other thresholds")
    ax.axhline(
        chosen.accept_everything().precision, color="0.5", linestyle=":", label="flagging at random"
    )
    counts = (
        f"chosen: {chosen.tp:,.0f} found, {chosen.fn:,.0f} missed,\n"
        f"{chosen.fp:,.0f} false alarms, {chosen.tn:,.0f} rightly passed"
    )
    ax.plot(chosen.recall, chosen.precision, "*", color=ACCENT, markersize=14, label=counts)
    if tested is not None:
        ax.plot(tested.recall, tested.precision, "D", color="k", label="on held-out rows")
    # The first few flags have an erratic precision, so they do not set the scale.
    highest = max(
        *curve.precision[curve.recall >= 0.1], chosen.precision, (tested or chosen).precision
    )
    ax.set(
        xlim=(0, 1.02),
        ylim=(0, _ceiling(1.6 * highest)),
        title="Finding more costs more false alarms",
    )
    ax.set(
        xlabel="share of the positives found (recall)",
        ylabel="share of flags that are right (precision)",
    )
    ax.xaxis.set_major_formatter(_percent)
    ax.yaxis.set_major_formatter(_percent)
    ax.legend(fontsize="small")


def _by_class(ax: Any, model: Model) -> None:
    estimate: Any = model.estimate()
    pairs = sorted(
        zip(model.labels.titles, estimate.per_class, strict=True), key=lambda p: -p[1].tp - p[1].fn
    )
    names, parts = zip(*pairs[:_LEADING], strict=True)
    for shift, measure, label in (
        (-0.2, "recall", "found"),
        (0.2, "precision", "right when flagged"),
    ):
        ax.barh(
            np.arange(len(parts)) + shift,
            [getattr(scores, measure) for scores in parts],
            0.4,
            label=label,
        )
    ax.set_yticks(
        range(len(names)),
        [
            f"{_short(k)} ({scores.tp + scores.fn:,.0f})"
            for k, scores in zip(names, parts, strict=True)
        ],
    )
    which = "each class is" if len(names) == len(pairs) else f"the {len(names)} largest classes are"
    ax.set(xlim=(0, 1), ylim=(len(names) + 0.6, -0.6), title=f"How well {which} told")
    ax.xaxis.set_major_formatter("{x:.0%}")
    ax.legend(fontsize="small", loc="lower right", ncols=2)


def _calibration(ax: Any, binaries: tuple[BinaryModel, ...]) -> None:
    p = np.concatenate([b.outlook.probability(b.left_out().values) for b in binaries])
    actual = np.concatenate([binary.left_out().positive for binary in binaries])
    weight = np.concatenate([binary.outlook.weight for binary in binaries])
    # Each point expects as many positives, so that rare ones still give several points.
    order, count = p.argsort(), int(np.clip(actual.sum() // 15, 3, 10))
    mass = np.cumsum((weight * p)[order])
    runs = [
        run
        for run in np.split(order, mass.searchsorted(mass[-1] * np.arange(1, count) / count))
        if len(run)
    ]
    said, seen = (
        [np.average(values[run], weights=weight[run]) for run in runs] for values in (p, actual)
    )
    top = min(1, _ceiling(1.15 * max(*said, *seen)))
    ax.plot([0, top], [0, top], ":", color="0.5", label="perfect")
    ax.plot(said, seen, "o", label="this model")
    ax.set(
        xlabel="probability given",
        ylabel="share that were positive",
        title="Can its probabilities be trusted?",
    )
    ax.xaxis.set_major_formatter(_percent)
    ax.yaxis.set_major_formatter(_percent)
    ax.legend(fontsize="small")


def _by_period(ax: Any, model: Model, tested: Scores | MacroScores | None) -> None:
    periods, estimate = model.by_period(), model.estimate()
    names = [literal(first) for first, _, _ in periods]
    parts = [scores for *_, scores in periods]
    if tested is not None:
        names.append("held out")
        parts.append(tested)
    places, count = np.arange(len(parts)), len(periods)
    ax.axhspan(*estimate.interval(), color="C0", alpha=0.15, label="to expect later")
    ax.plot(places[:count], [scores.fbeta for scores in parts[:count]], "o-", label="this model")
    blind = [scores.accept_everything().fbeta for scores in parts]
    ax.plot(places, blind, "_", color="0.5", markersize=12, label="flagging every row")
    if tested is not None:
        ax.plot(count, tested.fbeta, "*", color=ACCENT, markersize=14)
    ax.set_xticks(places, names, rotation=30, ha="right", rotation_mode="anchor")
    highest = max(*blind, *(scores.fbeta for scores in parts), estimate.interval()[1])
    ax.set(
        ylim=(0, _ceiling(1.5 * highest)),
        ylabel=f"F{model.beta:g}",
        title="How it did in each period",
    )
    ax.set(xlabel="start of the period")
    ax.legend(fontsize="small")


def _range(summary: Summary) -> Array:
    """Values across a column, short of its extremes unless it has no others."""
    known = np.unique([*summary.common, *summary.edges[1:-1]])
    known = known if len(known) > 1 else np.union1d(known, summary.edges)
    whole = not np.any(known % 1) and np.ptp(known) < 20
    return known if whole else np.union1d(known, np.linspace(known[0], known[-1], 20))


def _curve(ax: Any, model: Model, profile: Any, name: str) -> None:
    """The mean probability of typical rows, when they are all given one value in a column."""
    schema = model.schema
    binary = model.only()
    place = model.schema.names.index(name)
    column = schema.columns[place] if schema.columns else Column(name, "number")
    features = np.flatnonzero(np.equal(schema.owners, place))
    if levels := column.categories[:_LEVELS]:
        values = schema.encoding.levels(column, np.arange(len(levels)))
    else:
        values = _range(profile.summaries()[name])

    def chance(value: Any) -> float:
        rows = profile.typical.copy()
        rows[:, features] = value
        return float(binary.outlook.probability(binary.machine.values(rows)).mean())

    chances = list(map(chance, values))
    if levels:
        ax.barh(range(len(levels)), chances, tick_label=[_short(k or "(missing)") for k in levels])
        ax.invert_yaxis()
        ax.set(xlabel="probability of a positive", ylabel=_short(name))
    else:
        ax.plot(values.astype("datetime64[s]") if column.kind == "date" else values, chances)
        if profile.summaries()[name].missing:
            chances.append(chance(np.nan if schema.encoding.keeps_missing else column.fill))
            ax.axhline(chances[-1], color=ACCENT, linestyle="--", label="if it is missing")
            ax.legend(fontsize="small")
        ax.set(
            xlabel=_short(name), ylabel="probability of a positive", ylim=(0, 1.1 * max(chances))
        )
        ax.tick_params(
            axis="x", labelrotation=30 * (column.kind == "date" or abs(values[-1]) > 1e4)
        )
    (ax.xaxis if levels else ax.yaxis).set_major_formatter(_percent)
    ax.set_title("If only this column changed")


def _leading(ax: Any, model: Model, sizes: dict[str, float]) -> None:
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


def _captions(figure: Any, model: Model, tested: Scores | MacroScores | None) -> None:
    estimate = model.estimate()
    left_out = model.binaries[0].left_out()
    found, right = (
        "{:.0%} ({:.0%} to {:.0%})".format(getattr(estimate, k), *estimate.interval(measure=k))
        for k in ("recall", "precision")
    )
    which = "each class, on average"
    if len(model.binaries) == 1:
        which = f"the rows labelled {_short(model.labels.named[0])}"
    title = (
        f"On {'later' if left_out.periods else 'new'} rows, expect this model to find {found} of "
        f"{which},\nand {right} of its flags to be right"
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
    noted = sorted(model.findings, key=lambda finding: not finding.is_warning)
    lines += [f"{'Warning' if one.is_warning else 'Note'}: {one}" for one in noted[:_FINDINGS]]
    if len(noted) > _FINDINGS:
        lines.append(f"fbeta inspect lists {len(noted) - _FINDINGS} more.")
    width = int(15 * figure.get_figwidth())
    wrapped = [literal(part) for line in lines for part in textwrap.wrap(line, width)]
    figure.set_figheight(figure.get_figheight() + 0.15 * len(wrapped))
    figure.supxlabel("\n".join(wrapped), fontsize="small", x=0.01, ha="left", ma="left")


def _ruled(model: Model) -> dict[str, int]:
    used = {model.schema.names[place] for place in model.schema.owners}
    return {name: sign for name, sign in model.monotone.items() if name in used}


def panels_of(model: FBetaSVC, tested: Scores | MacroScores | None) -> Any:
    """The figure of a `report`, without its captions."""
    inner = fitted(model)
    typical: Any = inner.profile and inner.profile.typical
    leading = dict(islice(inner.leading().items(), _LEADING))
    single = len(inner.binaries) == 1
    timed = inner.binaries[0].left_out().periods is not None
    texts = {column.name for column in inner.schema.columns if column.kind == "text"}
    ruled = _ruled(inner)
    curved = [name for name in leading if name not in texts][: _CURVES - timed]
    curved = [*ruled, *(name for name in curved if name not in ruled)]
    curved = curved if single and not sparse.issparse(typical) else []

    axes = panels(2 + timed + bool(leading) + len(curved))
    if timed:
        _by_period(axes.pop(2), inner, tested)
    if single:
        _tradeoff(axes[0], inner.only(), tested)
    else:
        _by_class(axes[0], inner)
    _calibration(axes[1], inner.binaries)
    if leading:
        _leading(axes[2], inner, leading)
    for ax, name in zip(axes[3:], curved, strict=True):
        _curve(ax, inner, inner.profile, name)
        if name in ruled:
            ax.set_title(
                f"{ax.get_title()}\n(by rule, it never {'falls' if ruled[name] > 0 else 'rises'})"
            )
    return axes[0].figure


def report(model: FBetaSVC, tested: Scores | MacroScores | None = None) -> Any:
    """A figure of the trade-off, the calibration, the leading columns and what they do.

    It needs no data, since it draws on the left-out values and the typical rows in the model.
    It also shows the score in each period of ``times``, and the ``scores`` on any ``tested`` rows.
    """
    _captions(figure := panels_of(model, tested), fitted(model), tested)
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
Scored = Scores | MacroScores


def _tag(tag: str, text: Any, style: str = "") -> str:
    opening = f'{tag} class="{style}"' if style else tag
    return f"<{opening}>{escape(printable(str(text)))}</{tag}>"


def _items(texts: Iterable[Any]) -> str:
    return f"<ul>{''.join(_tag('li', text) for text in texts)}</ul>"


def _scores(found: Mapping[str, Mapping[str, Any]], beta: float) -> str:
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


def _picture(model: FBetaSVC, tested: Scored | None) -> str:
    """Inline SVG, so that the browser draws the columns' names with its own fonts."""
    unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    svg = rendered(panels_of(model, tested), "svg", metadata=unsigned).decode()
    title = _tag("title", "The trade-off, the calibration, and the effects of columns")
    # HTML needs neither the XML prologue nor the namespaces.
    return re.sub(r'(?s).*?<svg .*?(width=.*?viewBox=".*?").*?>', rf"<svg \1>{title}", svg, count=1)


def card(
    model: FBetaSVC,
    path: str | os.PathLike[str],
    tested: Scored | None = None,
    subgroups: Mapping[str, Scored] | None = None,
) -> None:
    """Write a page with the model's data, rule, findings, estimate, effects and limits.

    It also shows the ``scores`` on any ``tested`` rows, and on ``subgroups`` by their names.
    """
    inner = fitted(model)
    known, beta = facts(inner), inner.beta
    warned = [one["text"] for one in known["findings"] if one["warning"]]
    noted = [one["text"] for one in known["findings"] if not one["warning"]]
    overall = {"estimated": known["estimate"]} | ({"tested": measures(tested)} if tested else {})
    promise = tested and Promise.of(inner.rules[0], tested)
    estimate, titles = inner.estimate(), known["finds"]
    classes = (
        zip(titles, estimate.per_class, strict=True) if isinstance(estimate, MacroScores) else ()
    )
    tables = {
        "By class": {name: measures(own) for name, own in classes},
        "By period": {f"{own['from']} to {own['to']}": own for own in known["periods"]},
        "By subgroup": {str(name): measures(own) for name, own in (subgroups or {}).items()},
    }
    parts = [
        _tag("h1", f"A model that finds rows labelled {', '.join(titles[:10])}"),
        *(_tag("p", f"Warning: {text}", "warning") for text in warned),
        _items(_about(known)),
        _tag("h2", "What to expect" + (", if the warning does not apply" if warned else "")),
        _tag("p", _LEGEND),
        _scores(overall, beta),
        _tag("p", f"On the tested rows, the rule asked for {promise}.") if promise else "",
        *(_tag("h2", name) + _scores(own, beta) for name, own in tables.items() if own),
        _tag("h2", "What the fit found in the data"),
        _items(noted or ["Nothing else." if warned else "Nothing."]),
        _tag("h2", "What it goes by"),
        _picture(model, tested),
        _tag("h2", "Limits"),
        _items(known["limits"]),
    ]
    with replacing(path, CARD) as file:
        file.write("\n".join([_START, _HEAD, *parts, "</html>\n"]).encode(errors="replace"))
