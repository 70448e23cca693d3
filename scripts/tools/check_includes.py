"""Checks that each folder includes only the folders below it."""

import argparse
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

PUBLIC = "lib/rdmadev/include"

# A folder may include these, and whatever they may. * is any one folder, and = is the includer's.
MAY_INCLUDE: dict[str, list[str]] = {
    PUBLIC: [],
    "lib/common": [],
    "lib/base": ["lib/common"],
    "lib/wire": ["lib/base"],
    "lib/bus": ["lib/base"],
    "lib/mem": ["lib/bus"],
    "lib/rdmadev": ["lib/mem", PUBLIC],
    "lib/net": ["lib/rdmadev", "lib/wire"],
    "lib/mad": ["lib/net"],
    "lib/cm": ["lib/mad"],
    "lib/nvmf": ["lib/common", PUBLIC],
    "lib/compat": ["lib/rdmadev", "lib/emu"],
    "lib/emu": ["lib/wire", "lib/bus"],
    "pmd/*/hw": ["lib/base"],
    "pmd/common": ["lib/rdmadev", "lib/wire"],
    "pmd/*/driver": ["pmd/=/hw", "pmd/common"],
    "pmd/*/emu": ["pmd/=/hw", "lib/emu"],
    "pmd": ["pmd/*/driver", "pmd/*/emu", "lib/compat"],
    "apps/emu": ["apps/common", "pmd/*/emu"],
    "apps/common": ["lib/common", PUBLIC],
    "apps/traffic": ["apps/common"],
    "apps/testpmd": ["apps/traffic"],
    "apps/info": ["apps/traffic", "lib/bus", "pmd/mlx5/hw"],
    "apps/nvmf": ["apps/common", "lib/nvmf"],
    "apps/perf": ["apps/traffic", "lib/emu"],
    "apps/fabric": ["apps/common", "lib/compat"],
    "apps/run": ["apps/fabric"],
    "apps/*": ["apps/common"],
}

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
SOURCE_SUFFIXES = (".c", ".cpp", ".h", ".hpp")


def rule_for(layer: str) -> str:
    return layer if layer in MAY_INCLUDE else re.sub(r"^(\w+)/[^/]+", r"\1/*", layer)


def layer_of(file: Path) -> str | None:
    """The deepest folder with a rule. pmd/ stands only for the files that lie directly in it."""
    for folder in map(str, file.parents):
        if rule_for(folder) in MAY_INCLUDE and (folder != "pmd" or len(file.parts) == 2):
            return folder
    return None


def reaches(layer: str, target: str) -> bool:
    if layer in (target, rule_for(target)):
        return True
    own_folder = layer.partition("/")[2].partition("/")[0]
    return any(reaches(below.replace("=", own_folder), target)
               for below in MAY_INCLUDE[rule_for(layer)])


def resolve(root: Path, file: Path, name: str) -> Path | None:
    for folder in (file.parent, Path(), Path(PUBLIC)):
        if (root / folder / name).is_file():
            return Path(os.path.relpath(root / folder / name, root))
    return None


def violations(root: Path, file: Path) -> Iterator[str]:
    layer = layer_of(file)
    if layer is None:
        yield f"{file}: its folder has no rule in {Path(__file__).name}"
        return
    for number, line in enumerate((root / file).read_text(errors="replace").splitlines(), 1):
        found = INCLUDE.match(line)
        header = resolve(root, file, found[1]) if found else None
        if header and not header.is_relative_to("..") \
                and not reaches(layer, layer_of(header) or "nowhere"):
            yield f"{file}:{number}: {layer} may not include {header}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="the repository")
    root = parser.parse_args().root
    files = [file.relative_to(root) for top in ("lib", "pmd", "apps")
             for file in sorted((root / top).rglob("*")) if file.suffix in SOURCE_SUFFIXES]
    problems = [problem for file in files for problem in violations(root, file)]
    print(*problems, f"{len(files)} files, {len(problems)} forbidden includes", sep="\n")
    return 1 if problems or not files else 0


if __name__ == "__main__":
    sys.exit(main())
