"""The flags that several commands share."""

import argparse
import ast
import importlib
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fbeta.errors import InputError
from fbeta.io.columns import find
from fbeta.io.data import FORMATS
from fbeta.io.files import name_of
from fbeta.kernels import KERNELS
from fbeta.model.decision import GOALS
from fbeta.runtime.checks import listing
from fbeta.selection.criteria import CRITERIA
from fbeta.selection.optimizers import OPTIMIZERS
from fbeta.solvers import SOLVERS
from fbeta.sweep.job import apply_dotted_settings
from fbeta.training.settle import PAPERS


def command(
    commands: Any, name: str, run: Callable[[argparse.Namespace], Any], summary: str, example: str
) -> argparse.ArgumentParser:
    parser = commands.add_parser(
        name, help=summary, description=summary, epilog=f"example:\n  fbeta {name} {example}"
    )
    parser.set_defaults(run=run)
    parser.add_argument(
        "--import",
        dest="modules",
        action="append",
        default=[],
        metavar="MODULE",
        help="first import this module or .py file, which registers parts of your own",
    )
    return parser


def import_modules(names: Sequence[str]) -> None:
    """As Python would from the current folder. Local workers inherit the path."""
    for name in names:
        path = Path(name)
        folder, module = (path.parent, path.stem) if path.suffix == ".py" else (Path(), name)
        if (place := str(folder.resolve())) not in sys.path:
            sys.path.insert(0, place)
        try:
            importlib.import_module(module)
        except Exception as error:
            raise InputError(
                f"cannot import {name!r} ({type(error).__name__}: {error}): name a .py file or a "
                "module that Python can run"
            ) from None


def number_or_auto(text: str) -> float | str:
    return text if text == "auto" else float(text)


def _scale(text: str) -> str | None:
    return None if text.lower() == "none" else text


#: The estimator's parameters that are flags under the same name.
MODEL: dict[str, tuple[Callable[[str], Any], str]] = {
    "beta": (float, "how many times as much recall matters as precision (default: 1)"),
    "C": (number_or_auto, "a number holds C fixed (default: auto)"),
    "sigma": (number_or_auto, "a number holds the kernel width fixed (default: auto)"),
    "threshold": (number_or_auto, "a number, 0 being the paper's rule (default: auto)"),
    "kernel": (str, f"auto, {', '.join(KERNELS.entries)} or best"),
    "criterion": (str, f"auto, {', '.join(CRITERIA.entries)}"),
    "optimizer": (str, f"auto, {', '.join(OPTIMIZERS.entries)}"),
    "solver": (str, ", ".join(SOLVERS.entries)),
    "scale": (_scale, "auto, standard, rank, asinh, best or none"),
    "loss": (str, "squared_hinge or hinge"),
    "widths": (str, "shared or per_feature"),
    "plan": (str, "auto, exact, subsample, low_rank or cells"),
    "duplicates": (str, "auto, keep (equal rows are separate cases) or merge (they are copies)"),
}
_EVERYDAY = ("beta", "duplicates")
SWITCHES = {
    "assume_independent": "do not look for time, subjects or copies that are not declared",
    "keep_rows": "let the model hold training rows, as --similar needs",
}
#: Flags that set a field of the kernel or the optimiser.
_FIELDS: dict[str, tuple[str, Callable[[str], Any], str]] = {
    "degree": ("kernel", int, "of the polynomial kernel (default: 3)"),
    "offset": ("kernel", number_or_auto, "of the polynomial or sigmoid kernel"),
    "epsilon": ("optimizer", float, "the paper's rule: stop when the loss changes by less"),
    "learning_rate": ("optimizer", float, "of --optimizer gradient (default: 3) or adam (0.15)"),
}
_READING = (
    "every_row",
    "format",
    "delimiter",
    "decimal",
    "header",
    "encoding",
    "index_base",
    "sparse",
    "date_format",
    "sheet",
    "unlabelled",
)
_COLUMNS = ("label", "ignore", "categorical", "numeric", "text", "group", "time", "weight")


def add_report(parser: argparse.ArgumentParser) -> None:
    text = "write a card for a reviewer (.html), or a picture (.png, .pdf, .svg)"
    parser.add_argument("--report", metavar="FILE", help=text)


def add_training(parser: argparse.ArgumentParser, *columns: str) -> None:
    """The everyday flags first, and those for research last."""
    everyday = parser.add_argument_group("the model", argument_default=argparse.SUPPRESS)
    add_reading(parser, *_COLUMNS, *columns)
    add_model(parser, everyday)


def add_model(parser: argparse.ArgumentParser, group: Any = None, *, several: bool = False) -> None:
    """``several`` lets each of the `MODEL` flags take a list."""
    group = group or parser.add_argument_group("the model", argument_default=argparse.SUPPRESS)
    research = parser.add_argument_group(
        "research (with no --kernel, most of these mean the paper's RBF machine)",
        argument_default=argparse.SUPPRESS,
    )
    count: Any = "+" if several else None
    for name, (*_, kind, text) in (MODEL | _FIELDS).items():
        flag, own = f"--{name.replace('_', '-')}", group if name in _EVERYDAY else research
        own.add_argument(flag, type=kind, nargs=count, metavar="X", help=text)
    research.add_argument(
        "--start", type=float, nargs=2, metavar=("C", "SIGMA"), help="of the search"
    )
    group.add_argument("--positive", metavar="LABEL", default=None, help="the class to find")
    group.add_argument("--seed", type=int, default=0, help="for splits and subsamples")
    for name, text in SWITCHES.items():
        group.add_argument(f"--{name.replace('_', '-')}", action="store_true", help=text)
    if several:
        group.add_argument(
            "--set",
            dest="settings",
            action="append",
            default=[],
            metavar="NAME=V1,V2",
            help="values of any parameter, such as reuse_solutions=true,false or solver.tol=1e-3",
        )
        return
    for name, how in ("increasing", "likelier"), ("decreasing", "less likely"):
        text = f"a positive may only get {how} as these columns rise"
        group.add_argument(f"--{name}", action="append", metavar="COLUMN", help=text)
    group.add_argument("--probability", action="store_true", help="predict probabilities too")
    group.add_argument(
        "--jobs", type=int, dest="n_jobs", metavar="N", help="threads (default: all)"
    )


def _start(args: argparse.Namespace) -> dict[str, float]:
    return dict(zip(("C", "sigma"), args.start, strict=True))


def model_params(args: argparse.Namespace) -> dict[str, Any]:
    """The estimator's parameters, from flags that take one value each."""
    given = vars(args)
    params = {
        name: given[name] for name in (*MODEL, *SWITCHES, "probability", "n_jobs") if name in given
    }
    if "start" in given:
        params["start"] = _start(args)
    if given.get("compact") and params.setdefault("keep_rows", False):
        raise InputError("--compact keeps no rows, and --keep-rows does: drop one")
    if "kernel" not in params and set(given) & {*PAPERS, *_FIELDS}:
        params["reuse_solutions"] = True  # So that even --solver auto names the paper's machine.
    fields = {f"{owner}.{k}": given[k] for k, (owner, *_) in _FIELDS.items() if k in given}
    return apply_dotted_settings(params | fields) | {"random_state": args.seed}


def monotone(args: argparse.Namespace, names: Sequence[str]) -> Any:
    """The rules of the flags, for a file whose columns have these names."""
    up, down = (
        [names[k] for k in find(getattr(args, flag, None), names, name_of(args.data))]
        for flag in ("increasing", "decreasing")
    )
    if both := set(up) & set(down):
        raise InputError(f"{listing(both)} cannot be both increasing and decreasing: drop one")
    return dict.fromkeys(up, 1) | dict.fromkeys(down, -1) or None


def _value(text: str) -> Any:
    words = {"true": True, "false": False, "none": None}
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    return words.get(text.lower(), text)


def named_values(flag: str, text: str) -> tuple[str, list[Any]]:
    """Of NAME=V1,V2. A value is a word, or is written as in Python."""
    name, _, values = map(str.strip, text.partition("="))
    if not (name and values):
        raise InputError(f"{flag} takes NAME=VALUE, or several values with commas: not {text!r}")
    if isinstance(whole := _value(f"[{values}]"), list):
        return name, whole
    return name, [_value(value.strip()) for value in values.split(",")]


def grid(args: argparse.Namespace) -> dict[str, list[Any]]:
    """A sweep's values for each setting, from flags that take several."""
    given = vars(args)
    settings = [(name, given[name]) for name in MODEL if name in given]
    settings += [(f"{owner}.{k}", given[k]) for k, (owner, *_) in _FIELDS.items() if k in given]
    settings += [(name, [True]) for name in SWITCHES if name in given]
    settings += [("start", [_start(args)])] if "start" in given else []
    settings += [named_values("--set", text) for text in args.settings]
    names = [name for name, _ in settings]
    if twice := {name for name in names if names.count(name) > 1}:
        raise InputError(f"{listing(twice)} is set twice: give all its values at once")
    return dict(settings)


def add_data(parser: argparse.ArgumentParser, count: str = "+") -> None:
    kinds = "CSV, Parquet, Feather, Excel, LIBSVM or ARFF files, or a folder; - is standard input"
    parser.add_argument("data", nargs=count, metavar="DATA", help=kinds)


def add_reading(parser: argparse.ArgumentParser, *columns: str) -> None:
    """The flags that override a guess, and those that name ``columns`` of these kinds."""
    group = parser.add_argument_group("reading (a COLUMN is a name, or a position counted from 1)")
    texts = {
        "label": "the labels; repeat it for several a row (default: the column named label, "
        "class or target, else the last)",
        "ignore": "leave out this column; repeat it, or separate columns with commas",
        "categorical": "take these columns as categories, even if they hold numbers",
        "numeric": "take these columns as numbers, even if they look like ids",
        "text": "take these columns as free text (default: the prose that tells the classes apart)",
        "group": "rows with one value here, such as a patient's, are left out together",
        "time": "dates or numbers: the model is for later rows, and --holdout takes the latest",
        "carry": "copy these columns, such as an id, to the output",
        "weight": "how much each row counts; it is no feature",
        "by": "also give the scores for each level of this column",
    }
    for name in columns:
        action = "store" if name in ("group", "time", "weight", "by") else "append"
        group.add_argument(f"--{name}", action=action, metavar="COLUMN", help=texts[name])
    either = argparse.BooleanOptionalAction
    group.add_argument("--format", choices=FORMATS, help="csv is any delimited text")
    group.add_argument("--delimiter", metavar="CHAR", help="a character, tab or space")
    group.add_argument("--decimal", choices=(".", ","), metavar="MARK", help=". or ,")
    group.add_argument("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")
    group.add_argument("--header", action=either, help="whether a row names the columns")
    group.add_argument(
        "--sheet", metavar="NAME", help="of a workbook (default: the first with a table)"
    )
    group.add_argument(
        "--every-row", action="store_true", default=None, help="take none for a note or a total"
    )
    group.add_argument("--unlabelled", metavar="TEXT", help="the label of rows that have none")
    group.add_argument("--encoding", metavar="NAME", help="such as utf-8 or cp1251")
    group.add_argument("--index-base", type=int, choices=(0, 1), help="LIBSVM's first index")
    group.add_argument("--sparse", action=either, help="whether a LIBSVM file stays sparse")


def reading(args: argparse.Namespace, *, columns: bool = True) -> dict[str, Any]:
    """The arguments for `read_data`."""
    names = _READING + _COLUMNS * columns
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}


def in_flags(message: str) -> str:
    """A message of the library, with its parameters named as flags. Users' quoted text stays."""
    flags = {"pos_label": "positive", "random_state": "seed", "n_jobs": "jobs", "groups": "group"}
    flags |= {"times": "time", "sample_weight": "weight", "assume_new": "assume-new"}
    flags |= {
        name: name.replace("_", "-") for name in (*MODEL, *SWITCHES, *_FIELDS, *_READING, "start")
    }
    same = ("repeats", "holdout", "seed", "jobs", *GOALS, "confidence", "prevalence")
    flags |= {name: name for name in same}

    def flag(found: re.Match[str]) -> str:
        name, value = found["name"], found["value"] or ""
        opens = not found.start() and message[found.end() :].startswith(" must")
        if name not in flags or not (value or opens or "_" in name):
            return found[0]
        if (name, value) == ("keep_rows", "=False"):
            return "--compact"
        return f"--{flags[name]} {value[1:].strip(chr(34)).replace('None', 'none')}".removesuffix(
            "True"
        ).strip()

    return re.sub(
        r"""(?<!\w)'[^']*'|(?<![\w/.-])(?P<name>\w+)(?P<value>=(?:"\w+"|\w*)| "\w+")?""",
        flag,
        message,
    )
