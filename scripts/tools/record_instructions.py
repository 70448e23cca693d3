#!/usr/bin/python3
"""Records a family's instruction counts, which test/perf/test_instructions.py then guards."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from benchmarks import instructions  # noqa: E402

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", nargs="+", choices=instructions.FAMILIES)
    for family in parser.parse_args().family:
        instructions.record_costs(family)
