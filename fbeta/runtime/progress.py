"""Progress and cancellation, in context variables that any long loop can reach."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_UNCOUNTED = "{desc}: {n} evaluations [{elapsed}{postfix}]"
_COUNTED = "{desc}: {n}/{total} |{bar:20}| [{elapsed}{postfix}]"
_bar: ContextVar[Any] = ContextVar("bar", default=None)
#: Each worker thread has this event, since Ctrl-C reaches only the main thread.
cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)


class Cancelled(BaseException):
    """Ends a worker thread whose result nobody waits for any more."""


@contextmanager
def shown(verbose: bool) -> Iterator[None]:
    """Show a bar on standard error while the block runs, if ``verbose``."""
    if not verbose:
        yield
        return
    from tqdm import tqdm

    with tqdm(desc="fitting", bar_format=_UNCOUNTED, miniters=0) as bar:
        token = _bar.set(bar)
        try:
            yield
        finally:
            _bar.reset(token)


def stage(name: str, total: int | None = None) -> None:
    """Name what is being done now, and how many steps it takes at most, if that is known."""
    if (bar := _bar.get()) is not None:
        bar.bar_format = _COUNTED if total else _UNCOUNTED
        bar.total = total
        bar.n = 0
        bar.last_print_n = 0
        bar.set_postfix_str("", refresh=False)
        bar.set_description_str(name)


def pulse(detail: str = "", evaluations: int = 0) -> None:
    """Show that the work goes on, and stop here if it was cancelled."""
    if (event := cancelled.get()) is not None and event.is_set():
        raise Cancelled
    if (bar := _bar.get()) is not None:
        if detail:
            bar.set_postfix_str(detail, refresh=False)
        bar.update(evaluations)
