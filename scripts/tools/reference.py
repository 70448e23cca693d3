"""Builds the API reference in FOLDER/html, and fails if a public function is not fully documented.

Doxygen's own check is not used: it knows no thread rule, and wants a comment on every field.
"""
import argparse
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, parse

REPOSITORY = Path(__file__).resolve().parents[2]


def text_at(element: Element, path: str) -> str:
    return "".join(text for found in element.findall(path) for text in found.itertext()).strip()


def missing_parts(function: Element) -> Iterator[str]:
    if not text_at(function, "briefdescription"):
        yield "description"
    documented = {name.text for item in function.iter("parameteritem")
                  if text_at(item, "parameterdescription") for name in item.iter("parametername")}
    for parameter in function.findall("param"):
        name = text_at(parameter, "declname")
        if name not in documented and text_at(parameter, "type") != "void":
            yield f"@param {name}"
    if text_at(function, "type") != "void":
        if not text_at(function, ".//simplesect[@kind='return']"):
            yield "@return"
    if not text_at(function, ".//simplesect[title='Threads']/para"):
        yield "@threads"


def faults(xml: Path) -> Iterator[str]:
    functions = [function for file in sorted(xml.glob("*.xml")) for kind in ("file", "namespace")
                 for function in parse(file).findall(
                     f"compounddef[@kind='{kind}']//memberdef[@kind='function']")]
    names = {text_at(function, "name") for function in functions}
    if not names:
        yield "Doxygen found no function"
    for function in functions:
        name = text_at(function, "name")
        if f"rdmadev_{name}" not in names:  # a C++ wrapper has its C function's documentation
            place = "{file}:{line}".format_map(function.findall("location")[0].attrib)
            yield from (f"{place}: {name}() has no {part}" for part in missing_parts(function))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--headers", type=Path, default=REPOSITORY / "lib/rdmadev/include")
    options = parser.parse_args()
    shutil.rmtree(options.folder / "xml", ignore_errors=True)
    options.folder.mkdir(parents=True, exist_ok=True)
    settings = (REPOSITORY / "config/Doxyfile").read_text()
    settings += f'INPUT = "{options.headers}"\nOUTPUT_DIRECTORY = "{options.folder}"\n'
    status = subprocess.run(["doxygen", "-"], input=settings, text=True).returncode
    found = list(faults(options.folder / "xml"))
    for fault in found:
        print(fault, file=sys.stderr)
    return 1 if status != 0 or found else 0


if __name__ == "__main__":
    sys.exit(main())
