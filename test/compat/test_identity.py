"""How programs and scripts find the device, and what they read of it."""

import re
import subprocess

import pytest
from launcher import Fabric

pytestmark = pytest.mark.plain_build


@pytest.fixture(params=["mlx5", "mlx4", "qedr"])
def fabric(build, tmp_path, request):
    with Fabric(build, tmp_path, "--dev", f"emu_{request.param}") as made:
        yield made


@pytest.mark.parametrize("index", range(4))
def test_the_usual_gid_indexes_carry_traffic(fabric, index):
    for text in fabric.pair_by_socket(f"ibv_rc_pingpong -c -g {index} -n 10"):
        assert "10 iters in" in text


def test_the_device_takes_the_name_that_scripts_have(fabric):
    assert "hca_id:\tmlx5_0" in fabric.start("ibv_devinfo -d mlx5_0", "--name", "mlx5_0").output()
    assert "CA 'mlx5_0'" in fabric.start("ibstat mlx5_0", "--name", "mlx5_0").output()


def test_ibstatus_and_sysfs_agree_with_the_queries(fabric):
    script = """ibstatus; cd /sys/class/infiniband/mlx5_0
        grep . node_guid fw_ver device/numa_node ports/1/gid_attrs/types/3; ibv_devinfo"""
    text = fabric.start(["sh", "-ec", script], "--sysfs", "--name", "mlx5_0").output()
    assert "Infiniband device 'mlx5_0' port 1 status" in text
    for line in (r"default gid:\s+(0000:){5}ffff:c000:0201", r"state:\s+4: ACTIVE",
                 r"phys state:\s+5: LinkUp", r"link_layer:\s+Ethernet", "types/3:RoCE v2",
                 r"numa_node:-?\d+"):
        assert re.search(line, text), text
    for name in ("node_guid", "fw_ver"):
        from_sysfs, queried = re.findall(rf"{name}:\s*(\S+)", text)
        assert from_sysfs == queried


@pytest.mark.parametrize("fabric, rate", [
    ("mlx5", "100 Gb/sec (4X EDR)"), ("mlx4", "40 Gb/sec (4X QDR)"),
    ("qedr", "25 Gb/sec (1X EDR)")], indirect=["fabric"])
def test_the_rate_is_the_cards(fabric, rate):
    assert rate in fabric.start("ibstatus", "--sysfs").output()


def test_a_programs_rpath_does_not_bypass_us(build, tmp_path):
    """The system's library would find no device."""
    folder = subprocess.run(["pkg-config", "--variable=libdir", "libibverbs"], check=True,
                            capture_output=True, text=True).stdout.strip()
    subprocess.run(["cc", "-x", "c", "-", "-o", tmp_path / "list", "-libverbs",
                    f"-Wl,--disable-new-dtags,-rpath,{folder}"], check=True, text=True, input="""
        #include <infiniband/verbs.h>
        #include <stdio.h>
        int main(void) { puts(ibv_get_device_name(*ibv_get_device_list(0))); }""")
    with Fabric(build, tmp_path) as fabric:
        assert "rdmadev0" in fabric.start([tmp_path / "list"]).output()
