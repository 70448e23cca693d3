"""Writes what a replacement library exports, from the system's library of the same name.

Most programs bind every symbol as they load, so each must exist, under the same version.
"""

import argparse
import re
import subprocess
from collections import defaultdict
from pathlib import Path


def symbols_by_version(library: Path) -> dict[str, list[str]]:
    """Default versions only: the others serve programs from before 2007."""
    listing = subprocess.run(["nm", "--dynamic", "--defined-only", library],
                             check=True, capture_output=True, text=True).stdout
    versions = defaultdict(list)
    for name, version in re.findall(r" [TWB] (\w+)@@(\S+)$", listing, re.MULTILINE):
        versions[version].append(name)
    return versions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("version_script", type=Path)
    parser.add_argument("refusals", type=Path, help="C source for the functions that only fail")
    parser.add_argument("refused", help="a pattern for their NAME@VERSION")
    arguments = parser.parse_args()

    # What the three libraries share is for them alone.
    script = ['RDMADEV_COMPAT { global: rdmadev_*; extern "C++" { compat::*; }; local: *; };']
    source = ["#include <errno.h>"]
    for version, names in sorted(symbols_by_version(arguments.library).items()):
        script.append(f"{version} {{ global: {'; '.join(names)}; }};")
        source += [f"__attribute__((weak)) long {name}(void) {{ errno = EOPNOTSUPP; return -1; }}"
                   for name in names if re.match(arguments.refused, f"{name}@{version}")]
    arguments.version_script.write_text("\n".join(script) + "\n")
    arguments.refusals.write_text("\n".join(source) + "\n")


if __name__ == "__main__":
    main()
