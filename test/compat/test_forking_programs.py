"""Programs that fork their workers run under one launcher."""

import re

import pytest
from launcher import Fabric, Run

pytestmark = pytest.mark.plain_build

WORKERS = ["/usr/bin/python3", "-c", """if True:
    import multiprocessing
    from pyverbs.device import Context
    def show_address(together):
        try:
            context = Context(name="rdmadev0")
            print("has", context.query_gid(1, 3).gid[-9:] + "\\n", end="", flush=True)
        finally:
            together.wait()
    parents = Context(name="rdmadev0")
    forking = multiprocessing.get_context("fork")
    together = forking.Barrier(4)
    for _ in range(3):
        forking.Process(target=show_address, args=[together]).start()
    show_address(together)
"""]


def test_pythons_workers_each_become_a_member(build, tmp_path):
    with Fabric(build, tmp_path) as fabric:
        text = fabric.start(WORKERS).output()
    assert sorted(re.findall(r"c000:020(\d)", text)) == ["1", "2", "3", "4"]


def test_a_device_for_one_process_tells_the_workers_why_they_cannot_have_it(build, tmp_path):
    text = Run([build / "apps/run/rdmadev-run", "--dev", "emu_mlx5,cable=none,ip=192.0.2.1/24",
                "--", *WORKERS], tmp_path / "log").output()
    assert re.findall(r"c000:020(\d)", text) == ["1"]
    assert text.count("the device belongs to the parent process") == 3


def test_fio_needs_no_threads(build, tmp_path):
    job = "fio --name=job --ioengine=rdma --port=8998 --bs=64k --size=4m"
    with Fabric(build, tmp_path) as fabric:
        server = fabric.start(f"{job} --rw=read --iodepth=64")
        server.until_it_says("rdmadev: listening on port")
        address = re.findall(r"ip=([\d.]+)", server.text())[-1]
        client = fabric.start(f"{job} --rw=write --iodepth=4 --hostname={address} --verb=write")
        assert re.search(r"err= 0.*io=4096KiB", client.output(), re.DOTALL)
        server.output()
