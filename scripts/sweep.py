#!/usr/bin/env python3
"""The same as ``fbeta sweep``."""

import sys

from fbeta.cli import main

if __name__ == "__main__":
    sys.exit(main(["sweep", *sys.argv[1:]]))
