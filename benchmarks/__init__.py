"""Checks results, then times us beside the peers. Run `python -m benchmarks --help`."""
