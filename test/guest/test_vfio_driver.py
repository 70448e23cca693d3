"""The driver as it runs on a card: through the kernel's VFIO, behind an IOMMU."""

import json
import re

import pytest

WRITE = "rdmadev-perf write-bw --iters 200 --verify --json --dev"
PLACEMENT = '"$RDMADEV_BUILD/test/guest/placement" $HCA0'
NODE_PAGES = "/sys/devices/system/node/node{}/hugepages/hugepages-2048kB/nr_hugepages"

# An emulated CPU takes seconds to load DPDK's network drivers, and these programs use none.
HIDE_DPDK_DRIVERS = "mount -t tmpfs none /usr/lib/x86_64-linux-gnu/dpdk/pmds-*"

LEFTOVERS = """
    find /dev/hugepages /dev/shm /run/dpdk -type f 2>/dev/null || true
    awk '/HugePages_Total/ { total = $2 } /HugePages_Free/ && $2 != total' /proc/meminfo
    for hca in $HCA0 $HCA1; do
        [ $(($(od -An -j4 -N1 -tu1 /sys/bus/pci/devices/$hca/config) & 4)) = 0 ] ||
            echo $hca is still a bus master
    done"""


def failing(command, before=":", after=":"):
    """A step that prints what the command left behind, and ends with the command's status."""
    return (f"{before}\nstatus=0\n{command} >/dev/null || status=$?\n"
            f"{LEFTOVERS}\n{after}\nexit $status")


def between_hcas(test):
    return f"""
        rdmadev-perf {test} --verify --iters 100 --dev $HCA1 --listen --bind 127.0.0.1 >&2 &
        until grep -q ':4853 00000000:0000 0A' /proc/net/tcp; do sleep 0.2; done
        rdmadev-perf {test} --verify --iters 100 --dev $HCA0 --peer 127.0.0.1 --json
        wait $!"""


def on_node(node):
    return f"echo {node} >/sys/bus/pci/devices/$HCA0/numa_node"


VFIO = "/sys/bus/pci/drivers/vfio-pci"
CARD_COMPLAINS = "emulated ConnectX|refused a DMA"
TWO_ENDED = ["write-bw", "read-bw", "send-bw"]

MISTAKES = {
    "malformed": (failing(f"{WRITE} 00:10"), r"not a PCI address.*lspci -D"),
    "absent": (failing(f"{WRITE} 0000:3b:00.0"), r"no PCI function at 0000:3b:00.0.*lspci -D"),
    "not an HCA": (failing(f"{WRITE} 0000:00:00.0"), r"has no driver for.*lspci -D"),
    "not bound": (failing(f"{WRITE} $HCA0", f"echo $HCA0 >{VFIO}/unbind",
                          f"echo $HCA0 >{VFIO}/bind"), r"not bound to vfio-pci.*dpdk-devbind"),
    "memlock": (failing(f"setpriv --bounding-set -ipc_lock {WRITE} $HCA0", "ulimit -l 3000"),
                r"memlock limit is 3000 KiB, and 2048 KiB are locked.*ulimit -l"),
}

# The driver then takes ordinary memory.
SHORT_OF_HUGEPAGES = {
    "hugepages on the other node": f"{on_node(1)}; echo 0 >{NODE_PAGES.format(1)}; {WRITE} $HCA0",
    "no hugepages": f"echo 0 >/proc/sys/vm/nr_hugepages; {WRITE} $HCA0",
}

# The second HCA has these faults, each of which strikes once. With BlueFlame, the QP that proves
# it would meet the second.
FIRMWARE_KEYS = "bf=0,fail=init_hca,fail=create_qp,stall=alloc_xrcd"
REFUSAL = r"failed: status \w+.*syndrome.*reopen"
FIRMWARE_FAULTS = {
    "never ready": (failing(f"{WRITE} $HCA0,timeout_ms=500"), r"still initialising after 500 ms"),
    "refused at start": (failing(f"{WRITE} $HCA1"), f"(?i)init_hca {REFUSAL}"),
    "refused later": (failing(f"{WRITE} $HCA1"), f"(?i)create_qp {REFUSAL}"),
    "silent": (failing(f"{WRITE} $HCA1,timeout_ms=3000 -c XRC"),
               r"(?i)did not answer alloc_xrcd in 3000 ms: reopen"),
}

KILL_THE_OWNER = """
    rdmadev-perf write-bw --iters 1000000000 --dev $HCA0 >busy 2>&1 &
    until grep -q % busy; do kill -0 $!; sleep 0.2; done
    kill -KILL $!
    """


def unbinding(hca):
    """A step that takes the card from a program which never closes it, and prints its error."""
    return f"""
        "$RDMADEV_BUILD/test/guest/await_removal" {hca} >events &
        until grep -qs ^open events; do kill -0 $!; sleep 0.2; done
        echo {hca} >{VFIO}/unbind
        until grep ^failed events; do kill -0 $!; sleep 0.2; done
        kill $!
        rm events
        """


def scripts_of(cases):
    return {name: script for name, (script, _) in cases.items()}


@pytest.fixture(scope="module")
def two_nodes(guest):
    return guest.run_steps({
        "prepare": HIDE_DPDK_DRIVERS,
        "conformance": "rdmadev-conformance --dev $HCA0 --quick --gtest_output=json:suite.json",
        **{test: between_hcas(test) for test in TWO_ENDED},
        "killed": f"{KILL_THE_OWNER}{WRITE} $HCA0",
        # The program runs on the other node, where memory would land by default.
        **{f"node {node}": f"{on_node(node)}; taskset -c {1 - node} {PLACEMENT}"
           for node in (1, 0)},
        **scripts_of(MISTAKES),
        **SHORT_OF_HUGEPAGES,
        "afterwards": f"{WRITE} $HCA0",
    }, "mlx5:vfio", "mlx5:vfio", options=["--numa-nodes=2"], timeout=600)


@pytest.fixture(scope="module")
def faulty(guest):
    return guest.run_steps({
        "prepare": HIDE_DPDK_DRIVERS,
        **scripts_of(FIRMWARE_FAULTS),
        "afterwards": f"{WRITE} $HCA1",
    }, "mlx5-ib:vfio,stall=boot", f"mlx5-ib:vfio,{FIRMWARE_KEYS}")


@pytest.fixture(scope="module")
def two_families(guest):
    return guest.run_steps({
        "prepare": HIDE_DPDK_DRIVERS,
        **{f"crash {hca}": failing(f"{WRITE} {hca}") for hca in ("$HCA0", "$HCA1")},
        **{test: between_hcas(test) for test in ("read-bw", "send-bw")},
        "killed": f"{KILL_THE_OWNER}{WRITE} $HCA0",
        "placement": PLACEMENT,
        "mlx5_vfio": '"$RDMADEV_BUILD/test/guest/on_mlx5_vfio" $HCA1',
        "another mac": failing(f"{WRITE} $HCA1,mac=02:00:00:00:00:09"),
        **{f"unbind {hca}": unbinding(hca) for hca in ("$HCA0", "$HCA1")},
    }, "mlx4:vfio,bf=0,prefetch=early,crash=init2rtr_qp",
        "mlx5:vfio,bf=0,crash=init2rtr_qp,log=mlx5.log")


def assert_verified(step):
    result = json.loads(step.output())
    assert (result["verified"], result["errors"]) == (True, 0)


def assert_clean_failure(step, message):
    assert step.status == 1, step.stderr
    assert re.search(message, step.stderr), step.stderr
    assert step.stdout == "", "something was left behind"


def test_documented_command(guest):
    run = guest.run("rdmadev-perf write-bw --dev $HCA0 --iters 200 --verify", "mlx5:vfio")
    assert re.search(r"^ *65536 +200 .* no +yes$", run.output(), re.MULTILINE)
    assert run.stderr == ""


def test_conformance(two_nodes):
    two_nodes["conformance"].output()
    report = json.loads((two_nodes.folder / "suite.json").read_text())
    results = [case["result"] for suite in report["testsuites"] for case in suite["testsuite"]]
    assert len(results) > 100 and set(results) == {"COMPLETED"}


@pytest.mark.parametrize("test", TWO_ENDED)
def test_two_hcas_back_to_back(two_nodes, test):
    assert_verified(two_nodes[test])


@pytest.mark.parametrize("step", ["read-bw", "send-bw", "killed"])
def test_an_mlx4_beside_an_mlx5(two_families, step):
    assert_verified(two_families[step])
    complaints = [line for line in two_families.stderr.splitlines()
                  if re.search(CARD_COMPLAINS, line)]
    assert [line for line in complaints if not line.split(": ")[2].startswith("init2rtr_qp")] == []
    assert len(complaints) <= 2, "only the crash that each card was asked for"


@pytest.mark.parametrize("hca", ["$HCA0", "$HCA1"])
def test_both_had_crashed_before_that(two_families, hca):
    assert_clean_failure(two_families[f"crash {hca}"], "reopen")


@pytest.mark.parametrize("hca", ["$HCA0", "$HCA1"])
def test_unbinding_takes_the_card_from_its_owner(two_families, hca):
    assert "the kernel has taken the card back" in two_families[f"unbind {hca}"].output()


def test_rdma_cores_vfio_driver_registers_memory(two_families):
    key, umem = two_families["mlx5_vfio"].output().split()
    log = (two_families.folder / "mlx5.log").read_text()
    assert re.search(rf"^create_mkey .*len=0x186a0 .*-> ok {key}$", log, re.M)
    assert re.search(rf"^create_umem .*-> ok {umem}$", log, re.M)


def test_a_function_that_has_a_mac_takes_no_other(two_families):
    assert_clean_failure(two_families["another mac"], "its MAC is 02:00:00:00:00:02")


def test_an_mlx4s_tables_are_in_hugepages(two_families):
    assert re.fullmatch(r"doorbell mmio\nnode 0: \d+ MiB in pages of 2048 KiB\n",
                        two_families["placement"].output())


@pytest.mark.long
def test_conformance_of_mlx4(guest):
    run = guest.run(f"{HIDE_DPDK_DRIVERS}; rdmadev-conformance --dev $HCA0 --quick --gtest_brief=1"
                    " --gtest_filter='-Tags.*:*/tag_matching:IndirectRegions.*:*OnEmulator*'",
                    "mlx4:vfio")
    assert int(re.search(r"PASSED  \] (\d+) tests", run.output())[1]) > 100
    assert "SKIPPED" not in run.stdout and not re.search(CARD_COMPLAINS, run.stderr)


def test_clean_start_after_the_owner_is_killed(two_nodes):
    assert_verified(two_nodes["killed"])


@pytest.mark.parametrize("node", [0, 1])
def test_queues_are_in_hugepages_on_the_devices_node(two_nodes, node):
    text = two_nodes[f"node {node}"].output()
    found = re.fullmatch(rf"doorbell mmio\nnode {node}: (\d+) MiB in pages of 2048 KiB\n", text)
    assert found and int(found[1]) >= 10, text


@pytest.mark.parametrize("name", SHORT_OF_HUGEPAGES)
def test_a_card_works_when_hugepages_are_short(two_nodes, name):
    assert_verified(two_nodes[name])


@pytest.mark.parametrize("name", MISTAKES)
def test_mistake_is_named_with_its_remedy(two_nodes, name):
    assert_clean_failure(two_nodes[name], MISTAKES[name][1])


@pytest.mark.parametrize("name", FIRMWARE_FAULTS)
def test_firmware_fault_is_named(faulty, name):
    assert_clean_failure(faulty[name], FIRMWARE_FAULTS[name][1])


def test_device_works_after_every_failure(two_nodes, faulty):
    for run in (two_nodes, faulty):
        assert_verified(run["afterwards"])
        assert "refused a DMA" not in run.stderr
