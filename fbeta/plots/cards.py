"""One HTML page for a reviewer, which needs no other file and runs no script."""

import os
import re
from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

from fbeta.estimator import FBetaSVC
from fbeta.io.output import printable
from fbeta.metrics import MacroScores, Scores
from fbeta.model.attributes import fitted
from fbeta.model.facts import facts, measures
from fbeta.model.promises import Promise
from fbeta.plots.figures import rendered
from fbeta.plots.page import panels_of
from fbeta.runtime.atomic import FileKind, replacing
from fbeta.runtime.markup import html_table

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
    def span(own: Mapping[str, Any], name: str) -> str:
        ends = own["interval" if name == "fbeta" else f"{name}_interval"]
        return "{:.2f} ({:.2f} to {:.2f})".format(own[name], *ends)

    header = [
        "",
        "recall",
        "precision",
        f"F{beta:g}",
        "if all were flagged",
        "AUC",
        "average precision",
    ]
    rows = [
        [printable(title), *(span(own, k) for k in ("recall", "precision", "fbeta"))]
        + [
            "" if own[k] is None else f"{own[k]:.2f}"
            for k in ("accept_everything", "auc", "average_precision")
        ]
        for title, own in found.items()
    ]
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
