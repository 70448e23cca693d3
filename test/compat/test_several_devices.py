"""A run with more than one --dev, and the counters that it shows while it runs."""

import re

import pytest
from launcher import Fabric

TWO = ("--dev", "emu_mlx5", "--dev", "emu_mlx4")


@pytest.fixture
def fabric(build, tmp_path):
    with Fabric(build, tmp_path) as made:
        yield made


def devices(*specs):
    return [word for spec in specs for word in ("--dev", spec)]


def test_the_connection_manager_finds_each_ids_device(fabric, build):
    neighbours = "emu_mlx5,ip=192.0.2.254/24,ip=198.51.100.9/24,ip=198.51.100.200/24"
    # Any program that keeps its device open will do.
    fabric.start([build / "test/compat/cm_program", "idle"], "--dev", neighbours
                 ).until_it_says("idle")
    text = fabric.start([build / "test/compat/several_devices"], *devices(
        "emu_mlx5,ip=192.0.2.1/24,gateway=192.0.2.254,crash=alloc_pd:20",
        "emu_mlx4,ip=198.51.100.129/24", "emu_mlx5,ip=198.51.100.130/25")).output()
    assert "PASSED  ] 8 tests" in text


@pytest.mark.plain_build
def test_verbs_umad_and_sysfs_show_each_device_by_its_name(fabric):
    script = "ibv_devinfo -v; ibstat; grep . /sys/class/infiniband/*/ports/1/gids/0"
    text = fabric.start(["sh", "-ec", script], *TWO, "--name", "mlx5_0", "--sysfs",
                        "--address", "192.0.2.7", "--address", "192.0.2.5").output()
    assert re.findall(r"hca_id:\s+(\S+).*?vendor_part_id:\s+(\d+).*?::ffff:(\S+),", text, re.S) == [
        ("mlx5_0", "4119", "192.0.2.7"), ("rdmadev1", "4103", "192.0.2.5")]
    assert re.findall(r"CA '(\w+)'\s+CA type: (\w+)", text) == [
        ("mlx5_0", "MT4119"), ("rdmadev1", "MT4103")]
    assert re.findall(r"infiniband/(\w+)/ports/1/gids/0:\S+:(\w+)", text) == [
        ("mlx5_0", "0207"), ("rdmadev1", "0205")]


@pytest.mark.plain_build
def test_a_mad_goes_through_the_adapter_that_is_named_or_else_the_infiniband_one(fabric):
    options = devices("emu_mlx5", "emu_mlx4,link=ib", "emu_mlx5,link=ib")
    script = "smpquery -D nodeinfo 0; smpquery -C rdmadev2 -D nodeinfo 0"
    text = fabric.start(["sh", "-ec", script], *options).output()
    assert re.findall(r"DevId:\.+(\w+)", text) == ["0x1007", "0x1017"]


@pytest.mark.plain_build
def test_each_process_of_a_run_gets_both_devices(fabric):
    script = """rping -s -a 192.0.2.2 -C 3 2>log &
        until grep -q listening log; do sleep 0.05; done
        rping -c -I 192.0.2.4 -a 192.0.2.2 -C 3 -V -v; wait $!"""
    assert fabric.start(["sh", "-ec", script], *TWO).output().count("ping data") == 3


@pytest.mark.plain_build
def test_a_run_inside_another_has_only_its_own_devices(fabric, build):
    inner = [build / "apps/run/rdmadev-run", "--dev", "emu_mlx5,cable=none", "--", "ibv_devices"]
    assert re.findall(r"rdmadev\d", fabric.start(inner, *TWO).output()) == ["rdmadev0"]


@pytest.mark.plain_build
def test_each_devices_counters_can_be_read_while_the_program_runs(fabric, tmp_path):
    def counter(device, name):
        file = tmp_path / "counters" / device
        lines = file.read_text().splitlines() if file.exists() else []
        return int(dict(map(str.split, lines)).get(name, -1))

    server = fabric.start("rping -s -P", "--dev", "emu_mlx4", "--dev", "emu_mlx5",
                          "--counters", "counters").until_it_says("listening on port")
    fabric.start("rping -c -C 7 -a 192.0.2.2").output()
    fabric.start("rping -c -C 5 -a 192.0.2.2").output()
    server.until(lambda: counter("rdmadev1", "cm_requests_received") == 2)
    assert server.process.poll() is None
    assert counter("rdmadev1", "out_of_sequence") == 0
    assert counter("rdmadev0", "cm_requests_received") == 0
