"""Cards behind no IOMMU. Debian's kernel lacks that mode of VFIO, so vfio.ko is built anew."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from test_vfio_driver import HIDE_DPDK_DRIVERS, LEFTOVERS

pytestmark = pytest.mark.long

CARD = "$HCA0,noiommu=1,ip=192.0.2.1/24"
PROGRAM = f'CARD={CARD} "$RDMADEV_BUILD/test/guest/no_iommu"'
WRITE = "rdmadev-perf write-bw --iters 50 --verify --json --dev"

FOLLOW_THE_REMEDIES = """
    sudo() { "$@"; }
    for card in $HCA0 $HCA1 $HCA2; do
        rdmadev-info --check --dev $card,noiommu=1 >findings && exit 1
        cat findings
        eval "$(sed -n 's/^ *mend: //p' findings)" >&2
        rdmadev-info --check --dev $card,noiommu=1 >&2
    done"""

# The kernel itself says when it has stopped the card, and when it frees a hugepage.
WATCH_A_DEATH = f"""
    mount -t tracefs none /sys/kernel/tracing
    cd /sys/kernel/tracing
    echo 0 >tracing_on
    echo 'r:stopped vfio_pci_core_disable' >>kprobe_events
    echo 'p:freed free_huge_page' >>kprobe_events
    echo 1 >events/kprobes/enable
    {PROGRAM} --gtest_also_run_disabled_tests --gtest_filter='*Dies*' >&2 || [ $? = 137 ]
    until awk '/HugePages_Total/ {{ total = $2 }} /HugePages_Free/ {{ exit $2 != total }}' \\
        /proc/meminfo; do sleep 0.1; done
    echo 0 >events/kprobes/enable
    cat trace"""

NVME = f"""
    rdmadev-nvmf serve --dev {CARD} --nqn nqn.2026-01.test:ram --ram 8M --allow-any-host >target &
    until grep -q listening target; do kill -0 $!; sleep 0.2; done
    rdmadev-nvmf bench --dev $HCA1,noiommu=1,ip=192.0.2.2/24 --peer 192.0.2.1 \\
        --nqn nqn.2026-01.test:ram --rw randwrite --bs 64K --depth 4 --ios 40 --verify --json
    kill $!; wait $!"""

PING_PONG = f"""
    rdmadev-run --dev {CARD} -- ibv_rc_pingpong -g 0 -n 20 >server 2>&1 &
    until grep -q :4853 /proc/net/tcp /proc/net/tcp6; do kill -0 $!; sleep 0.2; done
    rdmadev-run --dev $HCA1,noiommu=1,ip=192.0.2.2/24 -- ibv_rc_pingpong -g 0 -n 20 -c 127.0.0.1
    wait $!"""


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vfio")
    source = max(Path("/usr/src").glob("linux-source-*.tar.xz"))
    headers = max(Path("/usr/src").glob("linux-headers-*-amd64"),
                  key=lambda path: [int(part) for part in re.findall(r"\d+", path.name)])
    files = ["container.c", "iova_bitmap.c", "vfio.h", "vfio_main.c"]
    subprocess.run(["tar", "-xf", source, "--occurrence", "--strip-components=3", "--wildcards",
                    *(f"*/drivers/vfio/{name}" for name in files)], cwd=folder, check=True)
    (folder / "Kbuild").write_text("obj-m = vfio.o\nccflags-y = -DCONFIG_VFIO_NOIOMMU=1\n"
                                   "vfio-y = container.o iova_bitmap.o vfio_main.o\n")
    subprocess.run(["make", "-s", "-C", headers, f"M={folder}", "modules"], check=True)
    return folder / "vfio.ko"


@pytest.fixture(scope="module")
def machine(guest, module):
    return guest.run_steps({
        "prepare": HIDE_DPDK_DRIVERS,
        "unasked": "rdmadev-info --check --dev $HCA0",
        "Debian's module": "modprobe vfio; rdmadev-info --check --dev $HCA0,noiommu=1",
        "our module": f"rmmod vfio_iommu_type1 || true; rmmod vfio; insmod {module}",
        "unbound": f"rdmadev-info --dev {CARD}",
        "remedies": FOLLOW_THE_REMEDIES,
        "no key": "rdmadev-info --dev $HCA0",
        "no sys_admin": f"setpriv --bounding-set -sys_admin rdmadev-info --dev {CARD}",
        "no sys_rawio": f"setpriv --bounding-set -sys_rawio rdmadev-info --dev {CARD}",
        "no hugepages": f"""echo 0 >/proc/sys/vm/nr_hugepages
            trap 'echo 256 >/proc/sys/vm/nr_hugepages' EXIT
            rdmadev-info --dev {CARD}""",
        "memory": PROGRAM,
        "death": WATCH_A_DEATH,
        "mlx5": f"{WRITE} {CARD} --cm",
        "mlx4": f"{WRITE} $HCA2,noiommu=1,ip=192.0.2.3/24 --cm",
        "drop-in refused": f"rdmadev-run --dev {CARD} -- ibv_rc_pingpong -g 0",
        "drop-in": f"export GLIBC_TUNABLES=glibc.malloc.hugetlb=2{PING_PONG}",
        "nvme": NVME,
        "qualify": f"rdmadev-info --qualify --dev {CARD}",
        "leftovers": LEFTOVERS,
    }, "mlx5:vfio", "mlx5:vfio", "mlx4:vfio", options=["--no-iommu", "--numa-nodes=2"],
        timeout=1800, step_timeout=900)


def problems(text):
    return re.findall(r"PROBLEM +(\w+)", text)


def test_the_check_leads_to_a_card_that_is_ready(machine):
    assert "IOMMU" in problems(machine["unasked"].stdout)
    assert "noiommu=1" in machine["unasked"].stdout
    assert "CONFIG_VFIO_NOIOMMU" in machine["Debian's module"].stdout
    machine["our module"].output()
    findings = machine["remedies"].output()
    assert problems(findings) == ["VFIO", "driver", "driver", "driver"]
    assert "any of this machine's memory" in findings
    assert "may open /dev/vfio/noiommu-" in machine["remedies"].stderr


@pytest.mark.parametrize("step, cause", [
    ("unbound", "not bound to vfio-pci in its no-IOMMU mode"),
    ("no key", "is behind no IOMMU"),
    ("no sys_admin", "CAP_SYS_ADMIN"),
    ("no sys_rawio", "CAP_SYS_RAWIO"),
    ("no hugepages", "too few hugepages"),
    ("drop-in refused", "only writable memory in reserved hugepages"),
])
def test_a_refusal_names_its_cause(machine, step, cause):
    assert machine[step].status == 1 and cause in machine[step].stderr, machine[step].stderr


def test_only_hugepages_are_taken_and_they_stay_in_place(machine):
    assert "[  PASSED  ] 5 tests" in machine["memory"].output()


def test_a_killed_owner_loses_no_page_until_its_card_has_stopped(machine):
    events = re.findall(r" (stopped|freed):", machine["death"].output())
    assert events[0] == "stopped" and events.count("freed") >= 3


@pytest.mark.parametrize("family", ["mlx5", "mlx4"])
def test_a_connection_carries_data(machine, family):
    result = json.loads(machine[family].output())
    assert (result["errors"], result["verified"]) == (0, True)


def test_an_unmodified_program_runs_with_its_heap_in_hugepages(machine):
    assert "20 iters" in machine["drop-in"].output()


def test_the_nvme_target_serves_from_ram(machine):
    result = json.loads(machine["nvme"].output())
    assert (result["ios"], result["errors"]) == (40, 0) and result["verified_ios"] > 0


def test_the_card_qualifies(machine):
    counts = re.search(r"conformance: passed \((\d+) passed, 0 failed, (\d+) skipped",
                       machine["qualify"].output())
    assert int(counts[1]) > 100 and int(counts[2]) == 7


def test_nothing_is_left_behind(machine):
    assert machine["leftovers"].output() == ""
