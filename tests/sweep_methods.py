"""Methods for the sweep tests, in a module that workers can import."""

import os
import signal
import time
from pathlib import Path

from fbeta import FBetaSVC


def dying(**params):
    os.kill(os.getpid(), signal.SIGKILL)


def dying_once(marker, **params):
    if params["random_state"] == 3 and not Path(marker).exists():
        Path(marker).touch()
        dying()
    time.sleep(0.1)
    return FBetaSVC(**params, kernel="rbf", n_jobs=1)


def raising(**params):
    raise RuntimeError("=first line\nsecond line")
