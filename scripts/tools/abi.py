"""Compares the public headers with the recorded ABI, or records them.

abidw reads debugging information, so the headers are compiled into a small library with a variable
for each function, structure, enumeration and constant. Private C++ types never come into it.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

REPOSITORY = Path(__file__).resolve().parents[2]
RECORD = REPOSITORY / "test/abi/rdmadev.abi"
HEADERS = REPOSITORY / "lib/rdmadev/include"


def without_comments(header: Path) -> str:
    return re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.DOTALL)


def build_probe(headers: Path, folder: Path) -> Path:
    text = "\n".join(map(without_comments, sorted(headers.glob("*.h"))))
    lines = [f"#include <{header.name}>" for header in sorted(headers.glob("*.h"))]
    lines += [f"__typeof__({name})* function_{name};"
              for name in re.findall(r"^(?!static)\w[\w *]*\b(rdmadev_\w+)\(", text, re.MULTILINE)]
    lines += [f"{kind} {name}* {kind}_{name};"
              for kind, name in re.findall(r"^(struct|enum) (\w+) \{", text, re.MULTILINE)]
    lines += [f"enum is_{name} {{ value_of_{name} = {name} }} constant_{name};"
              for name in re.findall(r"^#define (\w+) +\S", text, re.MULTILINE)]
    (folder / "probe.c").write_text("\n".join(lines))
    subprocess.run(["gcc", "-g", "-shared", "-fPIC", f"-I{headers}", "probe.c", "-o", "probe.so"],
                   cwd=folder, check=True)
    return folder / "probe.so"


def without_growth(text: str) -> str:
    """A structure that begins with `size` may gain members at its end.

    abidiff's own rule for that would pass any other change to those structures too.
    """
    for structure in ElementTree.parse(RECORD).iter("class-decl"):
        members = [member.get("name") for member in structure.findall("data-member/var-decl")]
        if members[:1] == ["size"]:
            text = re.sub(rf"^(struct {structure.get('name')} {{(?:(?!^}}).)*?\b{members[-1]}\b"
                          r"[^;\n]*;).*?^};", r"\1\n};", text, flags=re.MULTILINE | re.DOTALL)
    return text


def compare(headers: Path, folder: Path) -> int:
    for header in headers.glob("*.h"):
        (folder / header.name).write_text(without_growth(without_comments(header)))
    return subprocess.run(["abidiff", "--no-added-syms", RECORD, build_probe(folder, folder)],
                          check=False).returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["compare", "record"])
    parser.add_argument("--headers", type=Path, default=HEADERS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.action == "compare":
            return compare(options.headers.resolve(), Path(folder))
        return subprocess.run(
            ["abidw", "--no-corpus-path", "--no-comp-dir-path", "--no-show-locs", "--no-elf-needed",
             "--type-id-style", "hash", "--out-file", RECORD,
             build_probe(options.headers.resolve(), Path(folder))], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
