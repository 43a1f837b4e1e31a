"""The ``fbeta`` command. Results go to standard output; progress and notices to standard error.

The numerical libraries take a second to load, so they are imported only when a command runs.
"""

import argparse
import errno
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from fbeta.cli.flags import build_parser, in_flags
from fbeta.errors import DataNotice, FBetaError, FBetaWarning, InputError
from fbeta.runtime.markup import printable


def say(text: str) -> None:
    """Print one line on standard error."""
    print(printable(text), file=sys.stderr, flush=True)


def _show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    say(f"{'notice' if issubclass(category, DataNotice) else 'warning'}: {in_flags(str(message))}")


def _import_user_module(name: str) -> None:
    """Import a module or a .py file. Its folder stays on the path, for a sweep's local workers."""
    path = Path(name)
    folder, module = (path.parent, path.stem) if path.suffix == ".py" else (Path(), name)
    if str(folder.resolve()) not in sys.path:
        sys.path.insert(0, str(folder.resolve()))
    try:
        import_module(module)
    except Exception as error:
        raise InputError(
            f"cannot import {name!r} ({type(error).__name__}: {error}): name a .py file or a "
            "module that Python can run"
        ) from None


def _run(args: argparse.Namespace) -> int:
    from fbeta.runtime.jit import on_first_compile

    command = getattr(import_module(f"fbeta.cli.{args.module}"), f"run_{args.command}")
    compiling = "notice: compiling numerical code; this takes some seconds, on first use only"
    with warnings.catch_warnings(), on_first_compile(lambda: say(compiling)):
        warnings.simplefilter("always", FBetaWarning)
        warnings.showwarning = _show_warning
        for name in args.imports:
            _import_user_module(name)
        status = command(args) or 0
        sys.stdout.flush()
        return status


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
    try:
        return _run(build_parser().parse_args(argv))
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
        problem = "out of memory: use fewer rows or columns"
    say(f"fbeta: error: {problem}")
    return 2
