"""Counts the results that steps.sh left, and fails if any is a failure."""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

# Reference data that is not ours to ship. A skip for its absence names the folder.
ABSENT_DATA = "../shared"


@dataclass(frozen=True)
class Case:
    name: str
    outcome: str
    reason: str = ""


def read_case(element: ElementTree.Element, step: str) -> Case:
    name = f"{step}: {element.get('classname')}.{element.get('name')}"
    if element.find("failure") is not None or element.find("error") is not None:
        return Case(name, "failed")
    skip = element.find("skipped")
    if skip is not None:
        return Case(name, "skipped", " ".join(skip.get("message", "").split()))
    if element.get("status") == "notrun":
        return Case(name, "skipped", "disabled")
    return Case(name, "passed")


def read_step(folder: Path) -> Iterator[Case]:
    cases = [read_case(element, folder.name) for report in sorted(folder.glob("*.xml"))
             for element in ElementTree.parse(report).iter("testcase")]
    yield from cases
    passed = (folder / "status").read_text().strip() == "0"
    # A linter reports no cases, and a program that crashes or leaks reports no failure.
    if not cases or (not passed and all(case.outcome != "failed" for case in cases)):
        yield Case(folder.name, "passed" if passed else "failed")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--forbid-skips", action="store_true",
                        help=f"a skip is a failure, unless it is for the absent {ABSENT_DATA}")
    parser.add_argument("folders", nargs="+", type=Path)
    options = parser.parse_args()

    counts = {"passed": 0, "failed": 0, "skipped": 0}
    for folder in options.folders:
        cases = [case for step in sorted(folder.glob("*")) for case in read_step(step)]
        for case in cases or [Case(str(folder), "failed", "nothing ran")]:
            forbidden = options.forbid_skips and ABSENT_DATA not in case.reason
            counts["failed" if case.outcome == "skipped" and forbidden else case.outcome] += 1
            if case.outcome != "passed":
                print(f"{case.outcome.upper()} {case.name} {case.reason}".strip())
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
