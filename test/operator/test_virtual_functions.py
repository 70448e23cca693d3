"""rdmadev-info --check on virtual functions, in a sysfs that the test makes."""

import json
import re
import subprocess

import pytest

PF, VF = "0000:3b:00.0", "0000:3b:00.2"


class Machine:
    def __init__(self, build, devices):
        self.program, self.devices = build / "apps/info/rdmadev-info", devices

    def add(self, address, links, **files):
        folder = self.devices / address
        for name, text in ({"vendor": "0x15b3"} | files).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(f"{text}\n")
        for name, target in links.items():
            (folder / name).symlink_to(f"../{target}")

    def run(self, *words):
        script = 'mount --bind "$0" /sys/bus/pci/devices && exec "$@"'
        return subprocess.run(["unshare", "-rm", "sh", "-c", script, self.devices, self.program,
                               *words], capture_output=True, text=True, timeout=60, check=False)

    def check(self, address):
        """{topic: (verdict, state)}, and the whole text."""
        run = self.run("--check", "--dev", address)
        rows = re.findall(r"^  (ok|PROBLEM) +(\w+): (.*)", run.stdout, re.M)
        assert rows, run.stderr
        return {topic: (verdict, state) for verdict, topic, state in rows}, run.stdout


@pytest.fixture
def machine(build, tmp_path):
    return Machine(build, tmp_path)


@pytest.mark.parametrize("flags, port", [("0x1003", ("ok", "the kernel's ens1 is up")),
                                         ("0x1002", ("PROBLEM", "the kernel's ens1 is down"))])
def test_a_virtual_function_is_shown_with_its_port(machine, flags, port):
    machine.add(PF, {"driver": "mlx5_core"}, device="0x101d", sriov_numvfs=4,
                **{"net/ens1/type": 1, "net/ens1/flags": flags})
    machine.add(VF, {"driver": "mlx5_vfio_pci", "physfn": PF}, device="0x101e")
    rows, text = machine.check(VF)
    assert rows["function"] == ("ok", f"a virtual function of {PF}")
    assert rows["driver"] == ("ok", "mlx5_vfio_pci")
    assert rows["port"] == port
    assert ("ip link set ens1 up" in text) == (port[0] == "PROBLEM")


def test_in_a_virtual_machine_its_id_tells(machine):
    machine.add(VF, {"driver": "mlx5_core"}, device="0x101e")
    rows, _ = machine.check(VF)
    assert rows["function"][1].startswith("a virtual function")
    assert rows["driver"] == ("PROBLEM", "mlx5_core")


def test_a_physical_function_must_stay_with_the_kernel_while_it_has_virtual_ones(machine):
    machine.add(PF, {"driver": "mlx5_core"}, device="0x101d", sriov_numvfs=4)
    rows, _ = machine.check(PF)
    assert rows["function"] == (
        "PROBLEM", "it has 4 virtual functions, which need its kernel driver")


def test_json_has_the_same_findings(machine):
    machine.add(PF, {"driver": "mlx5_core"}, device="0x101d", sriov_numvfs=4)
    run = machine.run("--check", "--json", "--dev", PF)
    document, (_, text) = json.loads(run.stdout), machine.check(PF)
    card, = document["cards"]
    findings = document["machine"] + card["findings"]
    assert [("ok" if one["ok"] else "PROBLEM", one["topic"]) for one in findings] == re.findall(
        r"^  (ok|PROBLEM) +(\w+):", text, re.M)
    assert [one["mend"] for one in findings if one["mend"]] == re.findall(r"mend: (.*)", text)
    assert (run.returncode, document["problems"]) == (1, text.count("PROBLEM"))
    assert (card["address"], card["vendor_part_id"]) == (PF, 0x101d)
    by_topic = {one["topic"]: one for one in findings}
    assert by_topic["function"]["virtual_functions"] == 4
    hugepages = by_topic["hugepages"]
    assert hugepages["state"] == f"{hugepages['free_mib']:d} MiB free in pages of 2 MiB"
    assert "noiommu=1" in by_topic["IOMMU"]["notes"][0]
