"""A type of service sets both the DSCP and the VLAN priority, as tshark reads them off the wire."""

import subprocess
import uuid

import pytest

DSCP_26 = 106


def marks(capture, senders="ip"):
    """(DSCP, priority) of the packets of every QP but the management one."""
    lines = subprocess.check_output(
        ["tshark", "-r", capture, "-Y", f"infiniband.bth.destqp > 1 && {senders}", "-T", "fields",
         "-e", "ip.dsfield.dscp", "-e", "vlan.priority"], text=True, stderr=subprocess.DEVNULL)
    return {tuple(map(int, line.split())) for line in lines.splitlines()}


@pytest.mark.parametrize("device, words, priority", [
    ("emu_mlx5,dscp_map=26:5", "write-bw", 5), ("emu_mlx5", "send-bw --ud --cm", 3),
    ("emu_mlx4", "write-bw --cm", 3), ("emu_qedr", "write-bw --cm", 3)])
def test_rdmadev_perf(build, tmp_path, device, words, priority):
    subprocess.run([build / "apps/perf/rdmadev-perf", *words.split(), f"--tos={DSCP_26}",
                    "--iters=4", "--size=64", "--verify", "--dev",
                    f"{device},ip=192.0.2.1/24,vlan=5,capture={tmp_path}/wire"],
                   check=True, timeout=120)
    assert marks(tmp_path / "wire") == {(26, priority)}


# udaddy's server answers with the sl of a completion, where libmlx5 puts the kind of RoCE packet.
@pytest.mark.parametrize("program, senders",
                         [("ucmatose", "ip"), ("udaddy", "ip.src == 192.0.2.2")])
def test_a_librdmacm_program(build, tmp_path, program, senders):
    launcher = [build / "apps/run/rdmadev-run", "--verbose", "--fabric", uuid.uuid4().hex, "--dev"]
    with subprocess.Popen([*launcher, "emu_mlx5,vlan=5", "--", program, "-C", "2"], text=True,
                          stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as server:
        try:
            assert any("listening on port" in line for line in server.stderr)
            subprocess.run([*launcher, f"emu_mlx5,vlan=5,capture={tmp_path}/wire", "--", program,
                            "-C", "2", "-s", "192.0.2.1", "-t", str(DSCP_26)],
                           check=True, timeout=120)
        finally:
            server.kill()
    assert marks(tmp_path / "wire", senders) == {(26, 3)}
