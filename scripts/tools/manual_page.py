"""Writes a program's manual page from its --help, and from that of each subcommand."""

import argparse
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

HEADING = re.compile(r"^(\w[\w ]*):$")
ENTRY = re.compile(r"^ {1,4}(\S.*?)(?: {2,}(.*))?$")


def escaped(text: str) -> str:
    plain = text.strip().replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")
    return r"\&" + plain


def help_of(command: list[str]) -> list[str]:
    return subprocess.run([*command, "--help"], capture_output=True, text=True, check=True,
                          timeout=120).stdout.splitlines()


def subcommands_of(lines: list[str]) -> list[str]:
    listing = re.search(r"^Subcommands:\n((?: .*\n)+)", "\n".join(lines) + "\n", re.MULTILINE)
    return re.findall(r"^  (\S+)", listing[1], re.MULTILINE) if listing else []


def formatted(lines: list[str]) -> Iterator[str]:
    for line in lines:
        if heading := HEADING.match(line):
            yield f'.SS "{heading[1]}"'
        elif line.lower().startswith("usage:"):
            yield from (".PP", ".B " + escaped(line))
        elif entry := ENTRY.match(line):
            yield from (".TP", ".B " + escaped(entry[1]), escaped(entry[2] or ""))
        else:
            yield escaped(line) if line.strip() else ".PP"


def page(program: Path, version: str) -> Iterator[str]:
    lines = help_of([str(program.resolve())])
    summary = next(line for line in lines if line and not line.lower().startswith("usage:"))
    yield f'.TH {program.name.upper()} 1 "" "rdmadev {version}" "User Commands"'
    yield from (".nh", ".ad l", ".SH NAME")
    yield f"{escaped(program.name)} \\- {escaped(summary.split('. ')[0].rstrip('.'))}"
    yield ".SH DESCRIPTION"
    yield from formatted(lines)
    for name in subcommands_of(lines):
        yield f".SH {name.upper()}"
        yield from formatted(help_of([str(program.resolve()), name]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("version")
    options = parser.parse_args()
    print(*page(options.program, options.version), sep="\n")


if __name__ == "__main__":
    main()
