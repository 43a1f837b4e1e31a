"""The ``fbeta`` command. Results go to standard output; progress and notices to standard error."""

import argparse
import errno
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from fbeta.cli import backtest, screen, ship, solvers, sweep, threshold, train, use
from fbeta.cli.options import import_modules, in_flags
from fbeta.cli.report import say
from fbeta.errors import DataNotice, FBetaError, FBetaWarning
from fbeta.runtime import VERSION
from fbeta.runtime.jit import on_first_compile


class _Layout(argparse.RawDescriptionHelpFormatter):
    def add_usage(self, usage: Any, actions: Any, groups: Any, prefix: Any = None) -> None:
        """Without the flags that may be left out, which are listed below it."""
        needed = [action for action in actions if action.required or not action.option_strings]
        super().add_usage(usage, needed, [], prefix)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(**settings, allow_abbrev=False, formatter_class=_Layout)

    def error(self, message: str) -> NoReturn:
        say(f"fbeta: error: {message} (see {self.prog} --help)")
        self.exit(2)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="fbeta",
        description="Support vector machines that tune themselves for F-beta.",
        epilog="example:\n  fbeta train data.csv --beta 2 -o model.fbeta\n"
        "  fbeta predict model.fbeta new.csv",
    )
    parser.add_argument("--version", action="version", version=f"fbeta {VERSION}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for module in (train, use, threshold, backtest, screen, ship, sweep, solvers):
        module.add_commands(commands)
    return parser


def _show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    say(f"{'notice' if issubclass(category, DataNotice) else 'warning'}: {in_flags(str(message))}")


def _is_closed_pipe(error: OSError) -> bool:
    """Windows reports one as EINVAL, which has other causes too, so a second write confirms it."""
    if error.errno == errno.EINVAL and not error.filename:
        try:
            print(flush=True)
        except OSError:
            return True
    return isinstance(error, BrokenPipeError)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    args = _parser().parse_args(argv)
    compiling = "compiling numerical code; this takes some seconds, on first use only"
    try:
        with warnings.catch_warnings(), on_first_compile(lambda: say(f"notice: {compiling}")):
            warnings.simplefilter("always", FBetaWarning)
            warnings.showwarning = _show_warning
            import_modules(args.modules)
            status = args.run(args) or 0
            sys.stdout.flush()
            return status
    except KeyboardInterrupt:
        say("fbeta: interrupted")
        return 130
    except FBetaError as error:
        problem = in_flags(str(error))
    except OSError as error:
        if _is_closed_pipe(error):
            # Python would otherwise report the failure again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        problem = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except MemoryError:
        problem = "out of memory: use fewer rows, or --plan low_rank"
    say(f"fbeta: error: {problem}")
    return 2
