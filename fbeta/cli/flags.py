"""Every command and its flags.

To keep ``--help`` quick, this module imports no numerical library. It therefore spells out the
names of the kernels, solvers and so on, and a test compares them with the library's.
"""

import argparse
import re
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from fbeta.runtime import VERSION
from fbeta.runtime.markup import printable


def _number_or_word(text: str) -> float | str:
    with suppress(ValueError):
        return float(text)
    return text


def _word_or_none(text: str) -> str | None:
    return None if text.lower() == "none" else text


#: The estimator's parameters that have a flag of the same name, with its type and help.
PARAMETERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "beta": (float, "how many times as much recall matters as precision (default: 1)"),
    "C": (_number_or_word, "a number holds C fixed (default: auto)"),
    "sigma": (_number_or_word, "a number holds the kernel width fixed (default: auto)"),
    "threshold": (_number_or_word, "a number; 0 is the paper's rule (default: auto)"),
    "kernel": (
        str,
        "auto, rbf, laplacian, linear, polynomial, sigmoid, precomputed, learned or best",
    ),
    "criterion": (
        str,
        "auto, span, fbeta_bound, radius_margin, cv, holdout, loo, xi_alpha, span_bound or vc",
    ),
    "optimizer": (str, "auto, bfgs, gradient, grid or adam"),
    "solver": (str, "auto, smo, newton, osqp or slsqp"),
    "scale": (_word_or_none, "auto, standard, rank, asinh, best or none"),
    "loss": (str, "squared_hinge or hinge"),
    "widths": (str, "shared or per_feature"),
    "plan": (str, "auto, exact, subsample, low_rank or cells"),
    "duplicates": (str, "auto, keep (equal rows are separate cases) or merge (they are copies)"),
}
#: The estimator's boolean parameters.
SWITCHES = {
    "assume_independent": "do not look for time, groups or duplicates that are not declared",
    "keep_rows": "let the model hold training rows, as --similar needs",
}
#: Flags that set a field of the kernel or of the optimiser.
FIELDS: dict[str, tuple[str, Callable[[str], Any], str]] = {
    "degree": ("kernel", int, "of the polynomial kernel (default: 3)"),
    "offset": ("kernel", _number_or_word, "of the polynomial or sigmoid kernel"),
    "epsilon": ("optimizer", float, "the paper's rule: stop when the loss changes by less"),
    "learning_rate": ("optimizer", float, "of --optimizer gradient (default: 3) or adam (0.2)"),
}
#: The numeric arguments of ``with_threshold``.
THRESHOLD_RULES = {
    "threshold": "use this threshold, on the SVM's raw output",
    "probability": "flag the rows whose probability of being positive is higher",
    "recall": "get the best precision at this recall",
    "precision": "get the best recall at this precision",
    "share": "accept at most this share of the rows",
    "confidence": "promise the recall or precision for new rows, with this probability",
    "beta": "choose the threshold for this beta",
    "prevalence": "the share of positives among the rows to come",
}
#: The arguments of ``read_data`` that give columns a role.
COLUMN_ROLES = {
    "label": "the labels; repeat it if a row has several (default: the column named label, class "
    "or target, else the last)",
    "ignore": "leave out this column; repeat it, or separate columns with commas",
    "categorical": "take these columns as categories, even if they hold numbers",
    "numeric": "take these columns as numbers, even if they look like ids",
    "text": "take these columns as free text (default: the prose that tells the classes apart)",
    "group": "rows with one value here, such as a patient's, are left out together",
    "time": "dates or numbers: the model is for later rows, and --holdout takes the latest",
    "weight": "how much each row counts; it is not used as a feature",
}
_OUTPUT_COLUMNS = {
    "carry": "copy these columns, such as an id, to the output",
    "by": "also give the scores for each level of this column",
}
#: The arguments of ``read_data`` that override a guess about a file's format.
FILE_FORMAT: dict[str, dict[str, Any]] = {
    "format": {
        "choices": ("csv", "libsvm", "arff", "parquet", "feather", "excel"),
        "help": "csv is any delimited text",
    },
    "delimiter": {"metavar": "CHAR", "help": "a character, tab or space"},
    "decimal": {"choices": (".", ","), "metavar": "MARK", "help": ". or ,"},
    "date_format": {"metavar": "FORMAT", "help": "such as %%d/%%m/%%Y"},
    "header": {"action": argparse.BooleanOptionalAction, "help": "whether a row names the columns"},
    "sheet": {"metavar": "NAME", "help": "of a workbook (default: the first with a table)"},
    "every_row": {"action": "store_true", "help": "read every row as data, even notes and totals"},
    "unlabelled": {"metavar": "TEXT", "help": "the text that marks a row without a label"},
    "encoding": {"metavar": "NAME", "help": "such as utf-8 or cp1251"},
    "index_base": {"type": int, "choices": (0, 1), "help": "LIBSVM's first index"},
    "sparse": {"action": argparse.BooleanOptionalAction, "help": "whether LIBSVM data stay sparse"},
}
_FILES = "CSV, Parquet, Feather, Excel, LIBSVM or ARFF files, or a folder; - is standard input"
_REPORT = "write a card for a reviewer (.html), or a picture (.png, .pdf, .svg)"
_SHARED: dict[str, dict[str, Any]] = {
    "model": {"metavar": "MODEL", "help": "a file from train -o"},
    "data": {"nargs": "+", "metavar": "DATA", "help": _FILES},
    "--report": {"metavar": "FILE", "help": _REPORT},
    "--json": {"action": "store_true", "help": "print JSON instead of a report"},
    "--verbose": {"action": "store_true", "help": "also show C and the search"},
    "--positive": {"metavar": "LABEL", "default": None, "help": "the class to find"},
    "--seed": {"type": int, "default": 0, "help": "for random splits and samples"},
}
_ESTIMATES = "training holdout cv loo span span_bound xi_alpha alpha_radius support_count"
_ESTIMATES += " radius_margin vc slack"


def flag_of(name: str) -> str:
    """Spell the name of an argument as a flag: "keep_rows" gives "--keep-rows"."""
    return "--" + name.replace("_", "-")


class _Once(argparse.Action):
    """Refuses a repeated flag, of which argparse would silently keep the last."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: Any = None) -> None:
        if getattr(namespace, self.dest) is not None:
            parser.error(f"{flag} takes one column: name one, or combine them in the file")
        setattr(namespace, self.dest, value)


def _add_shared(parser: Any, *names: str) -> None:
    for name in names:
        parser.add_argument(name, **_SHARED[name])


def _add_reading(parser: ArgumentParser, *roles: str) -> None:
    """Add the flags that name columns for these roles, and those about the file's format."""
    group = parser.add_argument_group("reading (a COLUMN is a name, or a position counted from 1)")
    for name in roles:
        action: Any = _Once if name in ("group", "time", "weight", "by") else "append"
        text = (COLUMN_ROLES | _OUTPUT_COLUMNS)[name]
        group.add_argument(flag_of(name), action=action, metavar="COLUMN", help=text)
    for name, settings in FILE_FORMAT.items():
        group.add_argument(flag_of(name), default=None, **settings)


def _add_parameters(parser: ArgumentParser, everyday: Any, nargs: Any = None) -> None:
    """Add the estimator's parameters, to the ``everyday`` group or to a new one for research."""
    title = "research (without --kernel, most of these select the paper's RBF SVM)"
    research = parser.add_argument_group(title, argument_default=SUPPRESS)
    for name, (*_, kind, text) in (PARAMETERS | FIELDS).items():
        group = everyday if name in ("beta", "duplicates") else research
        group.add_argument(flag_of(name), type=kind, nargs=nargs, metavar="X", help=text)
    text = "where the search starts"
    research.add_argument("--start", type=float, nargs=2, metavar=("C", "SIGMA"), help=text)
    _add_shared(everyday, "--positive", "--seed")
    for name, text in SWITCHES.items():
        everyday.add_argument(flag_of(name), action="store_true", help=text)


def _add_fitting(parser: ArgumentParser, *output_columns: str) -> None:
    """Add the flags of a command that fits one model. Those for research come last."""
    group = parser.add_argument_group("the model", argument_default=SUPPRESS)
    _add_reading(parser, *COLUMN_ROLES, *output_columns)
    _add_parameters(parser, group)
    add = group.add_argument
    for name, direction in ("--increasing", "likelier"), ("--decreasing", "less likely"):
        text = f"a positive may only get {direction} as these columns rise"
        add(name, action="append", metavar="COLUMN", help=text)
    add("--probability", action="store_true", help="predict probabilities too")
    add("--jobs", type=int, dest="n_jobs", metavar="N", help="threads (default: all)")


def _add_training_commands(command: Callable[..., ArgumentParser]) -> None:
    parser = command("train", "train", "fit a model", "data.csv --beta 2 -o model.fbeta")
    add = parser.add_argument
    add("-o", "--output", metavar="MODEL", help="save the model here")
    add("--like", metavar="MODEL", help="keep this model's columns, kernel and rule")
    testing = parser.add_mutually_exclusive_group()
    testing.add_argument("--test", metavar="DATA", help="score the model on this file")
    testing.add_argument("--holdout", type=float, metavar="FRACTION", help="or on rows held out")
    add("--plot", metavar="FILE", help="draw the search and the trade-off")
    add("--left-out", metavar="FILE", help="write each row's left-out score here")
    add("--compact", action="store_true", help="keep no training row, even with --kernel rbf")
    add("--scheduler", metavar="ADDRESS", help="train on Dask: DATA is a folder of Parquet files")
    _add_shared(parser, "data", "--report", "--json", "--verbose")
    _add_fitting(parser, "carry", "by")

    summary = "fit a model, and compare the estimates of its generalisation"
    parser = command("estimate", "train", summary, "data.csv --beta 2 --method span cv loo")
    names = _ESTIMATES.split()
    parser.add_argument("--method", nargs="+", choices=names, metavar="X", help=", ".join(names))
    _add_shared(parser, "data", "--json", "--verbose")
    _add_fitting(parser)

    summary = "score each period with a model that is trained on earlier ones"
    example = "data.csv --time day --every month --plot periods.png"
    parser = command("backtest", "backtest", summary, example)
    add = parser.add_argument
    text = "day, week, month (the default), quarter or year; a length, for times that are numbers"
    add("--every", type=_number_or_word, default="month", metavar="PERIOD", help=text)
    add("--window", type=int, metavar="N", help="periods to train on (default: all)")
    add("--gap", type=int, default=0, metavar="N", help="periods until the labels are known")
    add("--like", metavar="MODEL", help="use this model's settings and rule")
    add("--plot", metavar="FILE", help="draw the periods")
    _add_shared(parser, "data", "--json")
    _add_fitting(parser)

    summary = "choose the next rows to read, until enough positives are found"
    parser = command("screen", "screen", summary, "a.csv")
    add = parser.add_argument
    add("data", metavar="FILE", help="a CSV file, to which each round is written")
    add("--label", metavar="NAME", help="the column to fill in (default: label)")
    add("--rows", type=int, default=25, metavar="N", help="rows in a round (default: 25)")
    add("--recall", type=float, default=0.95, metavar="X", help="when to stop (default: 0.95)")
    add("--confidence", type=float, default=0.95, metavar="X", help="in the recall (default: 0.95)")
    _add_shared(parser, "--seed", "--json")
    _add_reading(parser, "ignore", "text")

    command("compile", "train", "fill the cache of compiled code", "")


def _add_model_commands(command: Callable[..., ArgumentParser]) -> None:
    example = "model.fbeta new.csv --carry id -o out.csv"
    parser = command("predict", "use", "label new rows", example)
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="write CSV here, or a .parquet file")
    add("--reasons", type=int, metavar="N", help="add each row's strongest reasons")
    add("--adverse", action="store_true", help="give only reasons for the positive class")
    add("--similar", type=int, metavar="N", help="add the most similar training rows")
    _add_shared(parser, "model", "data")
    _add_reading(parser, "carry")

    parser = command("evaluate", "use", "score a model on labelled rows", "model.fbeta test.csv")
    _add_shared(parser, "model", "data", "--json", "--report")
    parser.add_argument("--against", metavar="MODEL", help="compare it with this one, row by row")
    _add_reading(parser, "label", "weight", "by")

    parser = command("inspect", "use", "describe a model", "model.fbeta")
    _add_shared(parser, "model", "--json", "--report", "--verbose")

    summary = "show a model's trade-off, or move its threshold, optionally on new labelled rows"
    example = "model.fbeta --recall 0.9 --confidence 0.9 -o careful.fbeta"
    parser = command("threshold", "use", summary, example)
    add = parser.add_argument
    goals = parser.add_mutually_exclusive_group()
    for name, text in THRESHOLD_RULES.items():
        group = parser if name in ("confidence", "beta", "prevalence") else goals
        group.add_argument(flag_of(name), type=float, metavar="X", help=text)
    text = "choose the threshold with the lowest cost"
    goals.add_argument("--costs", type=float, nargs=2, metavar=("MISS", "FALSE_ALARM"), help=text)
    add("--assume-new", action="store_true", help="use DATA even if it holds training rows")
    add("-o", "--output", metavar="NEW", help="save the changed model here")
    _add_shared(parser, "model", "--report", "--json")
    add("data", nargs="*", metavar="DATA", help=_FILES)
    _add_reading(parser, "label", "group", "time", "weight")

    parser = command("export", "use", "write a model as ONNX", "model.fbeta -o model.onnx")
    _add_shared(parser, "model")
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="write it here")
    parser.add_argument("--keep-rows", action="store_true", help="even if it holds training rows")


def _add_research_commands(command: Callable[..., ArgumentParser]) -> None:
    summary = "fit every combination of files and settings; run it again to resume"
    example = "a.csv b.csv --beta 0.5 1 2 --criterion span fbeta_bound --repeats 10 -o results.csv"
    parser = command("sweep", "sweep", summary, example)
    add = parser.add_argument
    add("data", nargs="+", metavar="DATA", help="a file or folder for each data set")
    add("-o", "--output", metavar="FILE", required=True, help="a CSV file with a row for each job")
    add("--repeats", type=int, default=1, metavar="N", help="random splits of each file")
    add("--holdout", type=float, default=0.3, metavar="FRACTION", help="to test on (default: 0.3)")
    add("--test", nargs="+", metavar="FILE", help="or a fixed test set for each DATA")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=int, default=1, metavar="N", help="local worker processes")
    where.add_argument("--scheduler", metavar="ADDRESS", help="or a Dask cluster's scheduler")
    text = "run the paper's algorithm as written, on unscaled rows and with the threshold at 0"
    add("--as-published", action="store_true", help=text)
    add("--retry-failed", action="store_true", help="run the jobs that failed again")
    add("--plot", metavar="FILE", help="draw the results against the settings that vary")
    group = parser.add_argument_group("the model", argument_default=SUPPRESS)
    _add_parameters(parser, group, nargs="+")
    text = "values of any parameter, such as reuse_solutions=true,false or solver.tol=1e-3"
    group.add_argument("--set", action="append", default=[], metavar="NAME=V1,V2", help=text)
    _add_reading(parser, "label", "ignore", "categorical", "numeric", "text", "group", "time")

    example = "results.csv --by solver --measure seconds"
    add = command("compare", "sweep", "compare a sweep's methods", example).add_argument
    add("results", nargs="+", metavar="RESULTS", help="files from sweep -o")
    add("--by", metavar="COLUMN", help="method, or any setting (default: the one that varies)")
    add("--per", metavar="COLUMN", help="give each value of this setting its own line")
    add("--where", action="append", default=[], metavar="NAME=V1,V2", help="use only these jobs")
    add("--measure", metavar="COLUMN", default="test_fbeta", help="default: test_fbeta")
    add("--baseline", metavar="VALUE", help="to take differences from (default: the first)")
    add("--format", choices=("text", "markdown", "latex", "csv"), default="text")
    add("--plot", metavar="FILE", help="draw the mean ranks, or for a cost its performance profile")

    summary = "list the solver backends, or time each on OP3 and OP4 for your data"
    parser = command("solvers", "solvers", summary, "data.csv --C 10 --rows 300")
    add = parser.add_argument
    add("data", nargs="?", metavar="DATA", help="a data file")
    for name in ("beta", "C", "sigma", "kernel", "scale", "loss"):
        kind, text = PARAMETERS[name]
        text = "default: where a search starts" if name in ("C", "sigma") else text
        add(flag_of(name), type=kind, metavar="X", help=text, default=SUPPRESS)
    add("--solver", dest="backends", nargs="+", metavar="X", help="time only these")
    add("--rows", type=int, metavar="N", help="use a sample of N rows")
    add("--repeats", type=int, metavar="N", help="runs of each solve (default: 5, fewer if slow)")
    _add_shared(parser, "--positive", "--json")
    _add_reading(parser, "label", "ignore", "categorical", "numeric", "text")


class _ShortUsage(argparse.RawDescriptionHelpFormatter):
    def add_usage(self, usage: Any, actions: Any, groups: Any, prefix: Any = None) -> None:
        """Leave the optional flags out of the usage line, since they are listed below it."""
        needed = [action for action in actions if action.required or not action.option_strings]
        super().add_usage(usage, needed, [], prefix)


class _Parser(ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(**settings, allow_abbrev=False, formatter_class=_ShortUsage)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fbeta: error: {printable(message)} (see {self.prog} --help)\n")


def build_parser() -> ArgumentParser:
    """The command NAME is run by the function ``run_NAME`` in the module that it names here."""
    top = _Parser(
        prog="fbeta",
        description="Support vector machines that tune themselves for F-beta.",
        epilog="example:\n  fbeta train data.csv --beta 2 -o model.fbeta\n"
        "  fbeta predict model.fbeta new.csv",
    )
    top.add_argument("--version", action="version", version=f"fbeta {VERSION}")
    commands = top.add_subparsers(metavar="COMMAND", dest="command", required=True)

    def command(name: str, module: str, summary: str, example: str) -> ArgumentParser:
        epilog = f"example:\n  fbeta {name} {example}"
        parser = commands.add_parser(name, help=summary, description=summary, epilog=epilog)
        parser.set_defaults(module=module, imports=[])
        text = "first import this module or .py file, which registers parts of your own"
        parser.add_argument(
            "--import", dest="imports", action="append", metavar="MODULE", help=text
        )
        return parser

    _add_training_commands(command)
    _add_model_commands(command)
    _add_research_commands(command)
    return top


_SAME_NAME = [*PARAMETERS, *SWITCHES, *FIELDS, *THRESHOLD_RULES, *FILE_FORMAT]
_SAME_NAME += ["start", "costs", "assume_new", "repeats", "holdout", "seed", "jobs"]
#: The flag for each argument that the library's messages may name.
_FLAGS = {name: flag_of(name) for name in _SAME_NAME}
_FLAGS |= {"pos_label": "--positive", "random_state": "--seed", "n_jobs": "--jobs"}
_FLAGS |= {"groups": "--group", "times": "--time", "sample_weight": "--weight"}
#: Users' text in single quotes; or a word, with any value as in C=1, plan="exact" or plan "exact".
_MENTION = re.compile(r"""(?<!\w)'[^']*'|(?<![\w/.-])(?P<name>\w+)(?P<value>[= ]"\w+"|=\w*)?""")


def in_flags(message: str) -> str:
    """Rewrite a message of the library so that it names flags instead of Python arguments."""

    def rewritten(found: re.Match[str]) -> str:
        name, value = found["name"], found["value"] or ""
        is_subject = found.start() == 0 and message.startswith(f"{name} must")
        # Without a value or an underscore, a word such as "loss" is usually plain English.
        if name not in _FLAGS or not (value or "_" in name or is_subject):
            return found[0]
        if found[0] == "keep_rows=False":
            return "--compact"
        value = value[1:].strip('"').replace("None", "none").removesuffix("True")
        return f"{_FLAGS[name]} {value}".strip()

    return _MENTION.sub(rewritten, message)
