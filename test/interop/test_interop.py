"""Our driver, through VFIO, against Soft-RoCE and against Linux's drivers of the same cards."""

import subprocess

import pytest

pytestmark = pytest.mark.parametrize("ours, peer", [
    ("mlx5", "rxe"), ("mlx5", "mlx5:kernel"),
    *(pytest.param("mlx4", peer, marks=pytest.mark.long) for peer in ("rxe", "mlx4:kernel")),
    *(pytest.param("qedr", peer, marks=pytest.mark.long) for peer in ("rxe", "qedr:kernel"))])

SEQUENCE_NAK = 0x60
UNSIGNALLED_STREAM = "ip.src == 192.0.2.1 && infiniband.reth.dmalen == 12"
# The scenarios that a pair can run, and their number. qedr has no UC or UD. Under Linux it also
# cannot lend memory, nor ask for an atomic on the guest's bus.
NO_ATOMICS = "-*Atomic*/LinuxRequests*:*BadRequests*/LinuxRequests*"
CLEAN = {("qedr", "rxe"): ("-*Unreliable*:*Datagrams*", 45),
         ("qedr", "qedr:kernel"): ("Reliable.*:*WaitsForAReceive*:*BadRequests*" + NO_ATOMICS, 28)}
LOSSY = {("qedr", "qedr:kernel"): ("Reliable.*" + NO_ATOMICS, 22)}


def script(cable, scenarios):
    return f"""
        set -e
        ip link set $HCA1_NETDEV mtu 4200
        ip neighbour add 192.0.2.1 lladdr $HCA0_MAC dev $HCA1_NETDEV
        ip neighbour add 2001:db8::1 lladdr $HCA0_MAC dev $HCA1_NETDEV
        "$RDMADEV_BUILD/test/interop/interop" --gtest_brief=1 --gtest_filter='{scenarios}' \\
            $HCA0 $HCA1_IBDEV $HCA1_MAC {cable}
        """


def test_clean_cable(guest, ours, peer):
    scenarios, count = CLEAN.get((ours, peer), ("*", 53))
    run = guest.run(script("clean", scenarios), f"{ours}:vfio,capture=wire", peer, timeout=900)
    assert f"[  PASSED  ] {count} tests" in run.output()
    assert "refused a DMA" not in run.stderr
    if peer == "rxe":
        stream = subprocess.run(
            ["tshark", "-r", run.folder / "wire", "-Y", UNSIGNALLED_STREAM, "-T", "fields", "-e",
             "infiniband.bth.psn", "-e", "infiniband.bth.a"], capture_output=True, text=True,
            check=True).stdout.splitlines()
        assert len(stream) == len(set(stream)) == 1250, "no packet may be sent twice"
        assert {line.split()[1] for line in stream} <= {"1", "True"}, "each asks for its ACK"


def test_lossy_cable(guest, ours, peer):
    scenarios, count = LOSSY.get((ours, peer), ("Reliable.*", 24))
    # Each end loses a part of what it sends.
    commands = script("lossy", scenarios)
    if peer == "rxe":
        commands = "tc qdisc add dev $HCA1_NETDEV root netem loss 2%" + commands
    else:
        peer += ",drop=0.02,seed=2"
    run = guest.run(commands, f"{ours}:vfio,drop=0.02,seed=1,capture=wire", peer)
    assert f"[  PASSED  ] {count} tests" in run.output()
    complainers = subprocess.run(
        ["tshark", "-r", run.folder / "wire", "-Y", f"infiniband.aeth.syndrome == {SEQUENCE_NAK}",
         "-T", "fields", "-e", "eth.src"], capture_output=True, text=True, check=True).stdout
    assert len(set(complainers.split())) == 2, "each side must have missed packets"
