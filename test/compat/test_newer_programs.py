"""conda-forge's programs are built against a newer rdma-core, and find their own by an RPATH."""

import re
import shutil
import subprocess

import pytest
from launcher import Fabric

pytestmark = [pytest.mark.long, pytest.mark.plain_build]


@pytest.fixture(scope="module")
def conda(build):
    if shutil.which("micromamba") is None:
        pytest.skip("micromamba is not installed")
    prefix = build / "conda-forge"
    if not (prefix / "bin/ucx_perftest").exists():
        subprocess.run(["micromamba", "create", "--yes", "--quiet", "--prefix", prefix,
                        "--override-channels", "--channel", "conda-forge",
                        "rdma-core=65", "ucx=1.22"], check=True, timeout=900)
    return prefix


@pytest.fixture
def fabric(build, tmp_path):
    with Fabric(build, tmp_path) as made:
        yield made


def symbols(library):
    listing = subprocess.run(["nm", "--dynamic", "--defined-only", library], check=True,
                             capture_output=True, text=True).stdout
    return set(re.findall(r" [TWBD] (\w+)@(@?\S+)$", listing, re.MULTILINE))


@pytest.mark.parametrize("library", ["libibverbs.so.1", "librdmacm.so.1", "libibumad.so.3"])
def test_we_export_all_that_it_does(build, conda, library):
    theirs = {(name, version.lstrip("@")) for name, version in symbols(conda / "lib" / library)
              if version.startswith("@")}
    ours = {(name, version.lstrip("@"))
            for name, version in symbols(build / "lib/compat" / library)}
    assert len(theirs) > 30 and theirs - ours == set()


def test_the_device_is_listed_and_described(fabric, conda):
    assert "rdmadev0" in fabric.start(f"{conda}/bin/ibv_devices").output()
    assert "::ffff:192.0.2.1, RoCE v2" in fabric.start(f"{conda}/bin/ibv_devinfo -v").output()


@pytest.mark.parametrize("program", ["rc_pingpong -c", "rc_pingpong -c -N -e", "uc_pingpong -c",
                                     "ud_pingpong -c -s 1000", "srq_pingpong -c -q 4"])
def test_pingpong(fabric, conda, program):
    for text in fabric.pair_by_socket(f"{conda}/bin/ibv_{program} -g 3 -n 100"):
        assert "100 iters in" in text and "invalid data" not in text


@pytest.mark.parametrize("server, client, verdict", [
    ("rping -s -V -C 10", "rping -c -v -V -C 10 -a 192.0.2.1", "rdma-ping-9"),
    ("ucmatose -c 4", "ucmatose -c 4 -s 192.0.2.1", "data transfers complete"),
    ("udaddy", "udaddy -s 192.0.2.1", "data transfers complete"),
    ("rdma_server", "rdma_client -s 192.0.2.1", "rdma_client: end 0")],
    ids=["rping", "ucmatose", "udaddy", "rdma_client"])
def test_the_connection_managers_tools(fabric, conda, server, client, verdict):
    assert verdict in fabric.pair_by_cm(f"{conda}/bin/{server}", f"{conda}/bin/{client}")[0]


@pytest.mark.parametrize("test", ["tag_bw -s 65536", "put_lat -x rc_verbs -d rdmadev0:1"])
def test_ucx(fabric, conda, test):
    # UCX would ask the kernel for a route to its peer, and the kernel does not know the device.
    settings = "UCX_TLS=rc_verbs,ud_verbs UCX_IB_ROCE_REACHABILITY_MODE=all"
    client, _ = fabric.pair_by_socket(
        f"env {settings} {conda}/bin/ucx_perftest -n 50 -w 5 -t {test}", "--sysfs")
    assert re.search(r"^Final: +50 ", client, re.MULTILINE)
