"""The suites of scripts/benchmark.py. Each has ``PARTS``: functions of its arguments."""
