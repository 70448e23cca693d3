"""Compares pmd/qedr/hw with Linux's headers. Most are private, so they come from its source."""

import re
import subprocess
from pathlib import Path

import declarations
import pytest
from header_values import evaluate_in_linux, evaluate_ours, linux_tree
from qed_counterparts import FIELDS, NAMES, OFFSETS, PLACES, SCOPES, STRUCTURES, UNNAMED

pytestmark = pytest.mark.plain_build

PRIVATE = ["qed_hsi.h", "qed_mfw_hsi.h", "qed_reg_addr.h", "qed_iro_hsi.h", "qed_int.h",
           "qedr_hsi_rdma.h", "qed_init_ops.c"]
MACROS = "#define ONES __builtin_popcount\n#define LOWEST __builtin_ctz\n"


class Linux:
    def __init__(self, folder):
        archives = sorted(Path("/usr/src").glob("linux-source-*.tar.xz"))
        assert archives, "install linux-source"
        subprocess.run(["tar", "-xf", archives[-1], "--occurrence", "--transform=s,.*/,,",
                        "--wildcards", *(f"*/{name}" for name in PRIVATE)], cwd=folder, check=True)
        self.folder = folder
        # Only the macros of qed_int.h compile without the rest of the driver.
        interrupts = re.findall(r"#define IGU_PF_CONF.*\n", (folder / "qed_int.h").read_text())
        (folder / "qed_int.h").write_text("".join(interrupts) + MACROS)
        self.headers = ["linux/if_ether.h", *(folder / name for name in PRIVATE[:-1])]
        files = [*(linux_tree()[0] / "include/linux/qed").glob("*.h"), *self.headers[1:]]
        text = re.sub(r"(?s)/\*.*?\*/|\\\n", "", "".join(file.read_text() for file in files))
        self.bodies = dict(re.findall(r"^(?:struct|union) (\w+) \{(.*?)^\}", text, re.S | re.M))

    def fields(self, root, name=None, path=""):
        """Each member and bit field, however deep: its name, its first bit and its width."""
        place = None
        for line in self.bodies[name or root].splitlines():
            if member := re.match(r"\s*(?:struct |union |enum )?(\w+)\s+(\w+) ?(\[.*\])?;", line):
                inner = path + member[2]
                place = f"8 * offsetof(struct {root}, {inner})"
                if member[3] and member[1] in self.bodies:
                    inner += "[0]"
                yield path + member[2], place, f"8 * sizeof(((struct {root} *)0)->{inner})"
                if member[1] in self.bodies and not member[3]:
                    yield from self.fields(root, member[1], inner + ".")
            elif bits := re.match(r"\s*#define\s+(\w+)_(SHIFT|OFFSET)\s", line):
                yield bits[1], f"{place} + {bits[1]}_{bits[2]}", f"ONES({bits[1]}_MASK)"

    def place_of(self, structure, field):
        """A member of that very name comes before a bit field, and both before a longer name."""
        def distance(name):
            exact = name.rpartition(".")[2].lower() in (field, f"{structure}_{field}")
            return not exact, name.count("."), len(name)
        matches = [entry for entry in self.fields(structure)
                   if re.search(rf"(^|[._]){field}$", entry[0], re.I)]
        assert matches, f"struct {structure} has no {field}: see qed_counterparts.py"
        return min(matches, key=lambda entry: distance(entry[0]))[1:]

    def offsets(self):
        """The base and the stride of each thing in the processors' memory."""
        names = re.findall(r"^\t(IRO_\w+)", (self.folder / "qed_iro_hsi.h").read_text(), re.M)
        table = re.search(r"iro_arr\[\] = \{(.*?)\}", (self.folder / "qed_init_ops.c").read_text(),
                          re.S)
        words = [int(word, 16) for word in re.findall(r"0x\w+", table[1])]
        return {name: (words[3 * i], words[3 * i + 1] & 0xffff) for i, name in enumerate(names)}


def name_in_linux(name):
    scope, _, word = name.rpartition("::")
    if name in NAMES:
        return NAMES[name]
    if scope in ("reg", "Slot"):
        register = re.sub(r"^(pglue_b|[a-z0-9]+)_", r"\1_reg_", word).upper()
        return register if scope == "reg" else register + "_RT_OFFSET"
    assert scope in SCOPES, f"give {name} a place in qed_counterparts.py"
    return SCOPES[scope].format(word.upper())


def pairs(found, linux):
    """(ours, Linux's), which must be equal."""
    names = [f"{scope}::{word}" for scope, words in found.enums.items() for word in words]
    names += found.constants
    assert NAMES.keys() | UNNAMED <= set(names)
    for name in names:
        if name not in UNNAMED:
            inside = "runtime::" if name.startswith(("Slot::", "slots")) else ""
            yield f"(unsigned long long){inside}{name}", name_in_linux(name)
    offsets = linux.offsets()
    for ours, (entry, memory) in OFFSETS.items():
        for index in (0, 1):
            yield ours.format(index), f"{memory} + {offsets[entry][0] + index * offsets[entry][1]}"
    for name, fields in (found.layouts | found.structs).items():
        layout = name in found.layouts
        if name in STRUCTURES:
            yield (f"{name}::size_bytes" if layout else f"sizeof({name})",
                   f"sizeof(struct {STRUCTURES[name]})")
        for field in fields:
            whole = f"{name}::{field}"
            ours = ((f"{whole}.bit", f"{whole}.width") if layout
                    else (f"8 * offsetof({name}, {field})", f"8 * sizeof({whole})"))
            yield from zip(ours, PLACES.get(whole)
                           or linux.place_of(STRUCTURES[name], FIELDS.get(whole, field)))


def differences(folder, repository, headers, linux):
    equal = list(pairs(declarations.find(headers), linux))
    ours = evaluate_ours(folder, repository, "qedr", headers, [pair[0] for pair in equal])
    theirs = evaluate_in_linux(folder, linux.headers, [pair[1] for pair in equal])
    return [left for left, right in equal if ours[left] != theirs[right]]


@pytest.fixture(scope="module")
def linux(tmp_path_factory):
    return Linux(tmp_path_factory.mktemp("linux"))


@pytest.fixture
def headers(repository):
    return [path for path in sorted((repository / "pmd/qedr/hw").glob("*.hpp"))
            if path.name not in ("pci_ids.hpp", "layout.hpp")]


def test_everything_agrees(tmp_path, repository, headers, linux):
    assert differences(tmp_path, repository, headers, linux) == []


def test_a_moved_field_and_a_changed_value_are_caught(tmp_path, repository, headers, linux):
    text = (repository / "pmd/qedr/hw/qp.hpp").read_text()
    copy = tmp_path / "qp.hpp"
    copy.write_text(text.replace("sq_pbl_addr, at(0x20)", "sq_pbl_addr, at(0x28)")
                    .replace("(rroce_ipv6, 2)", "(rroce_ipv6, 3)"))
    changed = [copy if header.name == copy.name else header for header in headers]
    assert differences(tmp_path, repository, changed, linux) == [
        "(unsigned long long)RoceFlavor::rroce_ipv6", "CreateRequester::sq_pbl_addr.bit"]
