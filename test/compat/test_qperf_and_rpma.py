"""qperf, and a program on Debian's librpma."""

import re
import subprocess

import pytest
from launcher import Fabric, free_port, listens_on

pytestmark = pytest.mark.plain_build


def measured(output):
    """The names of qperf's tests that gave a figure above zero."""
    return re.findall(r"^(\w+):\n +\w+ += +[\d.]*[1-9]", output, re.MULTILINE)


@pytest.mark.parametrize("polls, tests", [
    ("1", ["rc_lat", "rc_rdma_write_bw", "ver_rc_compare_swap"]),
    ("0", ["rc_bw", "rc_rdma_read_lat", "uc_lat", "ud_lat"])], ids=["polling", "events"])
def test_qperf_by_lid(build, tmp_path, polls, tests):
    port = free_port()
    with Fabric(build, tmp_path, "--link", "ib") as fabric:
        fabric.start(f"qperf -lp {port}", "--dev", "emu_mlx5,lid=1").until(lambda: listens_on(port))
        client = fabric.start(f"qperf 127.0.0.1 -lp {port} -t 1 -to 60 -cp {polls} "
                              + " ".join(tests), "--dev", "emu_mlx5,lid=2")
        assert measured(client.output()) == tests


def test_qperf_by_the_connection_manager(build, tmp_path):
    """It takes one address for TCP and for RDMA. The host itself may be on the fabric's subnet."""
    launcher = f"{build / 'apps/run/rdmadev-run'} --fabric qperf --"
    script = f"""
        mount -t tmpfs none /dev/shm
        ip link set lo up
        {launcher} qperf &
        until ss -Hltn | grep -q .; do sleep 0.1; done
        {launcher} qperf 192.0.2.1 -t 1 -to 60 -cm1 rc_lat rc_rdma_read_bw"""
    result = subprocess.run(["unshare", "-rmnpf", "--kill-child", "sh", "-ec", script],
                            cwd=tmp_path, capture_output=True, text=True, timeout=120, check=False)
    assert measured(result.stdout) == ["rc_lat", "rc_rdma_read_bw"], result.stdout + result.stderr


@pytest.fixture(scope="module")
def rpma_program(repository, tmp_path_factory):
    program = tmp_path_factory.mktemp("rpma") / "rpma_program"
    subprocess.run(["cc", "-Wall", "-Werror", "-o", program,
                    repository / "test/compat/rpma_program.c", "-lrpma"], check=True)
    return program


@pytest.mark.parametrize("family", ["mlx5", "mlx4", "qedr"])
def test_librpma_waits_for_events_and_sends_as_it_disconnects(build, tmp_path, rpma_program,
                                                              family):
    with Fabric(build, tmp_path, "--dev", f"emu_{family}") as fabric:
        for text in fabric.pair_by_cm([rpma_program, "server"], [rpma_program]):
            assert "every message has arrived" in text
