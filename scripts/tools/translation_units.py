"""Prints the translation units of a unity build that hold the sources, and the sources left out."""

import argparse
import json
import re
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("sources", nargs="+", type=Path)
    options = parser.parse_args()

    left = {source.resolve() for source in options.sources}
    units = []
    for entry in json.loads((options.build / "compile_commands.json").read_text()):
        unit = Path(entry["directory"], entry["file"])
        held = left & {Path(name).resolve()
                       for name in re.findall(r"^#include<(.*)>$", unit.read_text(), re.M)}
        if held:
            units.append((sum(source.stat().st_size for source in held), unit))
            left -= held
    # The largest go first, so that no core waits long at the end.
    print(*(unit for _, unit in sorted(units, reverse=True)), *sorted(left), sep="\n")


if __name__ == "__main__":
    main()
