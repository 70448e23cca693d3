"""Debian's own RDMA programs run unmodified on the emulated cards."""

import re
import subprocess
from pathlib import Path

import pytest
from launcher import Fabric

# They are not built with the sanitizers, so they cannot load libraries that are.
pytestmark = pytest.mark.plain_build

PARTS = {"mlx5": 4119, "mlx4": 4103}
PERFTESTS = [f"ib_{operation}_{measure}" for operation in ("send", "write", "read", "atomic")
             for measure in ("lat", "bw")]


@pytest.fixture(params=PARTS)
def family(request):
    return request.param


@pytest.fixture
def fabric(build, tmp_path, family):
    with Fabric(build, tmp_path, "--dev", f"emu_{family}") as made:
        yield made


def on_both_families(*values):
    """CI runs all on mlx5, and the first on mlx4."""
    return [pytest.param(family, value, marks=[pytest.mark.long] * (family == "mlx4" and place > 0))
            for family in PARTS for place, value in enumerate(values)]


def usage_of(program):
    return subprocess.run([program, "-h"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                          text=True, check=False).stdout


def test_the_device_is_listed_and_described(fabric, family):
    assert re.search(r"rdmadev0\s+(?!0{16})[0-9a-f]{16}", fabric.start("ibv_devices").output())
    text = fabric.start("ibv_devinfo -v").output()
    assert re.search(rf"vendor_part_id:\s+{PARTS[family]}\n", text)
    assert "PORT_ACTIVE" in text
    assert "::ffff:192.0.2.1, RoCE v2" in text


@pytest.mark.parametrize("events", ["", "-e"])
@pytest.mark.parametrize("family, program", on_both_families(
    "rc_pingpong -c", "rc_pingpong -c -N", "uc_pingpong -c", "ud_pingpong -c -s 1000",
    "srq_pingpong -c -q 4"))
def test_pingpong(fabric, program, events):
    for text in fabric.pair_by_socket(f"ibv_{program} -g 0 -n 100 {events}"):
        assert "100 iters in" in text
        assert "invalid data" not in text


@pytest.mark.parametrize("events", ["", "-e"])
def test_xrc_pingpong(fabric, events):
    for text in fabric.pair_by_socket(f"ibv_xsrq_pingpong -g 0 -n 100 {events}"):
        assert "success" in text


@pytest.fixture(scope="module")
def await_listener(tmp_path_factory):
    library = tmp_path_factory.mktemp("preload") / "await_listener.so"
    subprocess.run(["cc", "-shared", "-fPIC", Path(__file__).with_name("await_listener.c"),
                    "-o", library], check=True)
    return library


@pytest.mark.parametrize("by_cm", [False, True], ids=["socket", "cm"])
@pytest.mark.parametrize("family, program", on_both_families(*PERFTESTS))
def test_perftest(fabric, await_listener, program, by_cm):
    command = f"{program} -F -n 20" + " --no_ddp" * ("--no_ddp" in usage_of(program))
    waiting = f"env LD_PRELOAD={await_listener} SERVER_LOG=0.log"
    client, _ = (fabric.pair_by_cm(f"{command} -R", f"{waiting} {command} -R 192.0.2.1") if by_cm
                 else fabric.pair_by_socket(command))
    assert re.search(r"^ \d+ +20 +\d+\.\d+", client, re.MULTILINE)


# A WRITE gives its target no completion, so ib_write_lat has no such mode.
@pytest.mark.parametrize("family, program", on_both_families(
    "ib_send_lat", "ib_send_lat -c UD", "ib_read_lat", "ib_atomic_lat"))
def test_perftest_latency_with_events(fabric, program):
    no_ddp = " --no_ddp" * ("--no_ddp" in usage_of(program.split()[0]))
    client, _ = fabric.pair_by_socket(f"{program} -e -F -n 200{no_ddp}")
    assert re.search(r"^ \d+ +200 +\d+\.\d+", client, re.MULTILINE)


def test_rping(fabric):
    client, _ = fabric.pair_by_cm("rping -s -V -C 10", "rping -c -v -V -C 10 -a 192.0.2.1")
    assert client.count("ping data: rdma-ping-") == 10


def test_ucmatose(fabric):
    for text in fabric.pair_by_cm("ucmatose -c 8 -m", "ucmatose -c 8 -m -s 192.0.2.1"):
        assert "data transfers complete" in text
        assert "return status 0" in text


def test_udaddy(fabric):
    for text in fabric.pair_by_cm("udaddy", "udaddy -s 192.0.2.1"):
        assert "data transfers complete" in text


def test_the_endpoint_helpers(fabric):
    client, server = fabric.pair_by_cm("rdma_server", "rdma_client -s 192.0.2.1")
    assert "rdma_client: end 0" in client
    assert "rdma_server: end 0" in server


@pytest.mark.parametrize("family, verb", on_both_families("write", "read", "send"))
def test_fio(fabric, verb):
    job = "fio --name=job --thread --ioengine=rdma --port=8998 --bs=64k --size=4m"
    # fio asks for no RNR retries, so its server must have a receive for every message.
    client, _ = fabric.pair_by_cm(
        f"{job} --rw=read --iodepth=64",
        f"{job} --rw=write --iodepth=4 --hostname=192.0.2.1 --verb={verb}")
    assert re.search(r"err= 0.*io=4096KiB", client, re.DOTALL)


@pytest.mark.parametrize("family", ["mlx5"])
@pytest.mark.parametrize("endpoint", ["verbs -e dgram -S 1024", "verbs;ofi_rxd -e rdm -S 65536"])
def test_libfabric(fabric, endpoint):
    client, _ = fabric.pair_by_socket(f"fi_pingpong -c -I 20 -p {endpoint}",
                                      port_flags=("-B", "-P"))
    assert re.search(r"^\w+ +20 +=20 ", client, re.MULTILINE)


@pytest.mark.parametrize("family", ["mlx5"])
@pytest.mark.parametrize("test", ["tag_bw -s 65536", "put_lat -x rc_verbs -d rdmadev0:1"])
def test_ucx(fabric, test):
    no_mpi = "-P 0" * ("enable MPI mode" in usage_of("ucx_perftest"))
    client, _ = fabric.pair_by_socket(
        f"env UCX_TLS=rc_verbs,ud_verbs ucx_perftest {no_mpi} -n 50 -w 5 -t {test}", "--sysfs")
    assert re.search(r"^Final: +50 ", client, re.MULTILINE)


def test_opensm_manages_a_pair_and_answers_with_rmpp(fabric, tmp_path):
    def query(command):
        return fabric.start(command, "--link", "ib", "--wait-active").output()

    # Each query is a new port, of which the switch tells it.
    fabric.start(f"env OSM_TMP_DIR={tmp_path} OSM_CACHE_DIR={tmp_path} "
                 f"opensm --log_file {tmp_path}/opensm.log",
                 "--link", "ib").until_it_says("the device is")
    port = query("ibstat")
    assert "State: Active" in port
    assert re.search(r"Base lid: [23]\s+LMC: 0\s+SM lid: 1\n", port)
    assert len(re.findall(r"^Ca\s", query("ibnetdiscover"), re.MULTILINE)) == 2
    # Two of these records have 224 bytes, and one MAD carries 200.
    lids = re.findall(r"^\s+lid\.+(\d+)", query("saquery NodeRecord"), re.MULTILINE)
    assert sorted(lids) == ["1", "2", "3"]
