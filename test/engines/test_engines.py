"""An emulated HCA with several engines."""

import json
import os
import subprocess

import pytest

DEVICE = "emu_mlx5,ip=192.0.2.1/24,engines=2"
PERF, SHARED = "apps/perf/rdmadev-perf", "test/engines/shared-queues"
STREAMS = ["write-bw", "read-bw", "send-bw --srq basic", "send-bw --srq xrc", "reg-bw", "bind-bw"]
SIZES = "--lcores 2 --qps 2 --size 5000 --iters 2000"


def run(program, words, **options):
    return subprocess.run([program, *words.split()], capture_output=True, text=True, timeout=300,
                          **options)


def assert_verified(result):
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["verified"] is True


@pytest.mark.parametrize("words", [
    *(f"{stream} --dev {DEVICE}" for stream in STREAMS),
    "write-bw --emu mlx5,engines=2", "send-bw --emu mlx5,engines=3 --bidir",
    "read-lat --emu mlx5,engines=2 --cm --iters 200",
    "write-bw --emu mlx5,engines=2 --faults drop=0.01,reorder=0.02,seed=1"])
def test_traffic_is_verified(build, words):
    sizes = SIZES.partition(" --iters")[0] if "--iters" in words else SIZES
    assert_verified(run(build / PERF, f"{words} {sizes} --verify --json"))


def test_service_lcores_run_the_engines(build):
    cpu = min(os.sched_getaffinity(0))
    assert_verified(run(build / PERF, f"--lcores (0-1)@{cpu} -s 2 -- write-bw --dev {DEVICE} "
                        "--iters 200 --verify --json"))


@pytest.mark.parametrize("engines", [2, 5])
def test_engines_share_a_cq_and_an_srq(build, engines):
    result = run(build / SHARED, f"emu_mlx5,ip=192.0.2.1/24,engines={engines}")
    assert result.stdout == "9000 messages came in turn\n", result.stderr


@pytest.mark.parametrize("keys, cause", [
    ("engines=0", "1 or more"), ("engines=17", "16"), ("engines=2,link=ib", "link=eth"),
    ("engines=2,cable=a", "only port=")])
def test_refusals_name_the_cause(build, keys, cause):
    result = run(build / PERF, f"write-bw --dev emu_mlx5,{keys}")
    assert result.returncode == 1 and cause in result.stderr
