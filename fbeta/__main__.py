"""``python -m fbeta``."""

import sys

from fbeta.cli import main

if __name__ == "__main__":
    sys.exit(main())
