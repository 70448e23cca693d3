"""What the command lines of all programs share."""

import os
import subprocess

import pytest


def run(build, words, **options):
    program, *rest = words.split()
    return subprocess.run([build / "bin" / f"rdmadev-{program}", *rest], capture_output=True,
                          text=True, timeout=120, **options)


@pytest.mark.parametrize("words, nearest", [
    ("info --chek", "--check"), ("mad node --rout 1", "--route"),
    ("testpmd --nbcores=2", "--nb-cores"), ("nvmf bench --dpeth 4", "--depth"),
    ("fabric faults --los 0.1", "--loss"), ("run --verbose --fabirc x -- true", "--fabric"),
    ("perf write-bw --sizes 8", "--size"), ("fabric lst", "list"), ("nvmf benhc", "bench"),
    ("mad nod", "node"), ("run -dev emu_mlx5 true", "--dev")])
def test_a_mistyped_flag_gets_the_nearest(build, words, nearest):
    result = run(build, words)
    assert result.returncode in (2, 125) and f"; the nearest is {nearest}\n" in result.stderr


@pytest.mark.parametrize("words", [
    "perf write-bw --emu qedr -n 10", "nvmf bench --emu qedr --ios 0x10 --bs 4KiB",
    "info --dev emu_qedr,mtu=1.5k", "run --dev emu_qedr -- ibv_devinfo"])
def test_the_build_tree_has_its_own_firmware(build, words):
    bare = {name: value for name, value in os.environ.items() if name != "RDMADEV_FIRMWARE"}
    result = run(build, words, env=bare)
    assert result.returncode == 0, result.stderr


def test_a_flag_that_is_like_none_gets_no_suggestion(build):
    result = run(build, "perf write-bw --run_infinitely")
    assert result.returncode == 2 and "unknown option --run_infinitely\n" in result.stderr


def test_the_conformance_suite_finds_the_fetched_firmware(build):
    result = run(build, "conformance --dev emu_qedr --quick --gtest_filter=Regions.Any*",
                 env={name: value for name, value in os.environ.items()
                      if name != "RDMADEV_FIRMWARE"})
    assert result.returncode == 0 and "[  PASSED  ] 0 tests" not in result.stdout
