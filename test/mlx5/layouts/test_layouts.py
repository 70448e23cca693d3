"""Compares every field and constant of pmd/mlx5/hw with Linux's and rdma-core's headers."""

import re
from dataclasses import dataclass
from pathlib import Path

import declarations
import pytest
from counterparts import CUT_SHORT, EXCEPTIONS, LAYOUTS, PATTERNS, STRUCTS, Unmatched, ifc, member
from header_values import evaluate, evaluate_in_linux, evaluate_ours, linux_tree

pytestmark = pytest.mark.plain_build

# These hold PCI IDs, which have a test of their own.
PCI_NAMES = {"PciDevice", "pci_devices"}
LINUX_HEADERS = ["driver", "device", "cq", "eq", "fs", "port", "qp", "vport"]


@dataclass
class Item:
    name: str
    ours: tuple  # C++ expressions: a value, or an offset and a width
    theirs: object  # the same in C, or Unmatched


def layout_items(name, fields, ifc_names):
    theirs = LAYOUTS.get(name) or ifc_names.get(name.lower(), name)
    unmatched = theirs if isinstance(theirs, Unmatched) else None
    yield Item(name, (f"{name}::size_bytes",), unmatched or f"MLX5_ST_SZ_BYTES({theirs})")
    for field in fields:
        start, width = ifc(theirs, field)
        # An open array has no size, so its first element stands for it.
        size = f"__mlx5_bit_sz({theirs}, {field}[0])" if is_open(theirs, field) else width
        yield Item(f"{name}::{field}", (f"{name}::{field}.bit", f"{name}::{field}.width"),
                   unmatched or (start, size))


def is_open(struct_name, field):
    body = IFC.partition(f"struct mlx5_ifc_{struct_name}_bits {{")[2].partition("\n};")[0]
    return re.search(rf"\s{field}\[\]|FLEX_ARRAY\(.*, {field}\)", body) is not None


def struct_items(name, members):
    theirs = STRUCTS.get(name, f"struct {name}")
    if name in STRUCTS and name not in CUT_SHORT and not isinstance(theirs, Unmatched):
        size = re.sub(r"(struct|union) \w+", r"sizeof(\g<0>)", theirs)
        yield Item(name, (f"sizeof({name})",), size)
    for field in members:
        yield Item(f"{name}::{field}", member(name, field),
                   theirs if isinstance(theirs, Unmatched) else member(theirs, field))


def constant_item(name):
    scope, _, word = name.rpartition("::")
    pattern = PATTERNS.get(scope, scope + "_{}")
    return Item(name, (f"static_cast<unsigned long long>({name})",),
                pattern if isinstance(pattern, Unmatched) else pattern.format(word.upper()))


def items_of(found):
    ifc_names = {name.replace("_", ""): name for name in re.findall(r"mlx5_ifc_(\w+)_bits", IFC)}
    items = [item for name, fields in found.layouts.items()
             for item in layout_items(name, fields, ifc_names)]
    items += [item for name, members in found.structs.items() if name not in PCI_NAMES
              for item in struct_items(name, members)]
    items += [constant_item(f"{name}::{word}")
              for name, words in found.enums.items() for word in words]
    items += [constant_item(name) for name in found.constants if name not in PCI_NAMES]
    for item in items:
        item.theirs = EXCEPTIONS.get(item.name, item.theirs)
        if isinstance(item.theirs, str):
            item.theirs = (item.theirs,)
    return items


def evaluate_theirs(folder, expressions):
    values = evaluate_in_linux(folder, [f"linux/mlx5/{name}.h" for name in LINUX_HEADERS],
                               [text for text in expressions if not text.startswith("dv:")])
    verbs = evaluate(folder, ["cc", "-xc"], "#include <infiniband/mlx5dv.h>",
                     [text.removeprefix("dv:") for text in expressions if text.startswith("dv:")])
    return values | {f"dv:{text}": value for text, value in verbs.items()}


def differences(folder, repository, headers):
    items = [item for item in items_of(declarations.find(headers))
             if not isinstance(item.theirs, Unmatched)]
    ours = evaluate_ours(folder, repository, "mlx5", headers,
                         [text for item in items for text in item.ours])
    theirs = evaluate_theirs(folder, [text for item in items for text in item.theirs])
    return [f"{item.name}: {ours[our]:#x}, but {their} is {theirs[their]:#x}"
            for item in items for our, their in zip(item.ours, item.theirs)
            if ours[our] != theirs[their]]


IFC = (linux_tree()[0] / "include/linux/mlx5/mlx5_ifc.h").read_text()


@pytest.fixture(scope="module")
def headers(repository):
    return sorted((repository / "pmd/mlx5/hw").glob("*.hpp"))


def test_everything_agrees(tmp_path, repository, headers):
    assert differences(tmp_path, repository, headers) == []


def test_no_counterpart_is_stale(headers):
    names = {item.name for item in items_of(declarations.find(headers))}
    scopes = {name.rpartition("::")[0] for name in names}
    assert {*EXCEPTIONS, *LAYOUTS, *STRUCTS, *PATTERNS} - names - scopes == set()


@pytest.mark.parametrize("declaration, complaint", [
    ("RDMADEV_LAYOUT(AllocPdOut, 0x80, (Bits, pd, 0x40, 24));", "AllocPdOut::pd: 0x40"),
    ("RDMADEV_LAYOUT(AllocPdOut, 0x80, (Bits, novel, 0x40, 8));", "no member named .novel"),
    ("inline constexpr int novel = 1;", "MLX5_NOVEL"),
    ("enum class Novel { one };", "teach .* this declaration"),
])
def test_a_wrong_or_new_declaration_is_caught(tmp_path, repository, declaration, complaint):
    header = tmp_path / "novel.hpp"
    header.write_text('#include "lib/base/layout.hpp"\nnamespace rdmadev::mlx5::hw {\n'
                      f"inline constexpr int cqe_inline_scatter_32 = 4;\n{declaration}\n"
                      "}  // namespace rdmadev::mlx5::hw\n")
    with pytest.raises((AssertionError, ValueError), match=complaint):
        found = differences(tmp_path, repository, [header])
        assert not found, "\n".join(found)


def test_pci_ids_name_the_same_cards_as_the_pci_database(repository):
    vendor = re.search(r"^15b3 .*\n((?:[\t#].*\n)*)", Path("/usr/share/misc/pci.ids").read_text(),
                       re.M)[1]
    names = dict(re.findall(r"^\t(\w{4})  (.*)", vendor, re.M))
    text = (repository / "pmd/mlx5/hw/pci_ids.hpp").read_text()
    # Linux's driver knows these, in mlx5_core_pci_table, and Debian 12's database does not.
    names = {"1025": "ConnectX-9", "1027": "ConnectX-10"} | names
    devices = re.findall(r'\{0x(\w{4}), "([^"]*?)(?: VF)?"(, true)?\}', text)
    assert len(devices) == text.count('"') // 2 > 0
    for number, name, virtual in devices:
        assert name in names[number]
        assert bool(virtual) == bool(re.search("Virtual Function|VF", names[number])), name
