"""Methods for the sweep tests, in a module that workers can import."""

import os
import signal
import time
from pathlib import Path

from fbeta import FBetaSVC

#: The exit status after `dying`. Windows has no SIGKILL, but its SIGTERM cannot be caught either.
KILLED = signal.SIGTERM if os.name == "nt" else -signal.SIGKILL


def dying(**params):
    os.kill(os.getpid(), abs(KILLED))


def dying_once(marker, **params):
    if params["random_state"] == 3 and not Path(marker).exists():
        Path(marker).touch()
        dying()
    time.sleep(0.1)
    return FBetaSVC(**params, kernel="rbf", n_jobs=1)


def raising(**params):
    raise RuntimeError("=first line\nsecond line")
