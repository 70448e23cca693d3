"""Programs that wait without polling get every message, and the progress thread keeps aside."""

import json
import os
import subprocess
import sys
import uuid

import pytest

CPUS = sorted(os.sched_getaffinity(0))

# Pins itself before it opens the device, and never sleeps, as a DPDK program does.
REACTOR = """
import ctypes, os, pathlib, sys, time
verbs = ctypes.CDLL("libibverbs.so.1")
verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
os.sched_setaffinity(0, {int(sys.argv[1])})
assert verbs.ibv_open_device(ctypes.c_void_p(verbs.ibv_get_device_list(None)[0]))
thread, = (int(task.name) for task in pathlib.Path("/proc/self/task").iterdir()
           if (task / "comm").read_text() == "rdmadev\\n")
deadline = time.monotonic() + 30
while str(sorted(os.sched_getaffinity(thread))) != sys.argv[2]:
    assert time.monotonic() < deadline, os.sched_getaffinity(thread)
"""

# As DPDK's control threads do when one CPU is spare, a sleeping thread is pinned to each other CPU.
SLEEPERS = """
import os, sys, threading
for cpu in os.sched_getaffinity(0) - {int(sys.argv[1])}:
    sleeper = threading.Thread(target=threading.Event().wait, daemon=True)
    sleeper.start()
    os.sched_setaffinity(sleeper.native_id, {cpu})
"""


@pytest.fixture
def launch(build):
    def run(*words, cpus=CPUS):
        return subprocess.run(
            [build / "apps/run/rdmadev-run", "--fabric", uuid.uuid4().hex, *map(str, words)],
            capture_output=True, text=True, timeout=120,
            preexec_fn=lambda: os.sched_setaffinity(0, cpus))
    return run


@pytest.mark.plain_build
@pytest.mark.parametrize("wait", ["memory", "event", "epoll"])
@pytest.mark.parametrize("device, second_cpu", [
    ("emu_mlx5", -1), ("emu_mlx4", -1), ("emu_qedr", -1), ("emu_mlx5", 0)])
def test_every_round_trip_ends(launch, build, wait, device, second_cpu):
    run = launch("--dev", device, "--", build / "test/perf/ping-pong", wait, 130, CPUS[0],
                 CPUS[second_cpu])
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout)["rounds"] == 130


@pytest.mark.plain_build
@pytest.mark.parametrize("options, granted, expected", [
    ([], CPUS, CPUS[1:] or CPUS),
    ([], CPUS[:1], CPUS[:1]),
    (["--progress-cpu", CPUS[0]], CPUS, CPUS[:1]),
    (["--progress-cpu", CPUS[-1]], CPUS[:1], CPUS[-1:])])
def test_the_progress_thread_has_its_cpus(launch, options, granted, expected):
    run = launch(*options, "--", sys.executable, "-c", REACTOR, CPUS[0], expected, cpus=granted)
    assert run.returncode == 0, run.stderr


@pytest.mark.plain_build
def test_it_shares_a_cpu_with_a_sleeper_and_not_with_a_reactor(launch):
    run = launch("--", sys.executable, "-c", SLEEPERS + REACTOR, CPUS[0], CPUS[1:] or CPUS)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("cpu", ["", "-1", "0,1", "one", "99999"])
def test_a_cpu_that_cannot_be_used_is_refused(launch, cpu):
    run = launch("--progress-cpu", cpu, "--", "true")
    assert run.returncode == 125 and "--progress-cpu" in run.stderr
