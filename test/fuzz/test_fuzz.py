"""A short run of each target, with a fixed seed. scripts/fuzz makes the long ones."""

import os
import re
import subprocess

import pytest

pytestmark = pytest.mark.sanitized_build

RUNS = {"roce": 600, "infiniband": 600, "bundles": 600, "fabric": 200, "fabric-mads": 200,
        "memif": 200, "neighbours": 3000, "mad": 200, "cm": 1000, "nvme": 2000, "firmware": 5000,
        "keys": 300, "model": 100, "nvme-config": 1000, "mlx5": 400, "mlx4": 400, "qedr": 400,
        "mlx5-start": 20, "mlx4-start": 20, "qedr-start": 20}


def fuzzer(build, *words, **variables):
    return subprocess.run([build / "test/fuzz/rdmadev-fuzz", *words], env=os.environ | variables,
                          capture_output=True, text=True, errors="replace", check=False)


def test_every_target_is_run(build):
    assert set(fuzzer(build).stdout.split()) == set(RUNS)


@pytest.mark.parametrize("target", RUNS)
def test_nothing_is_found(build, tmp_path, target):
    result = fuzzer(build, "-seed=1", f"-runs={RUNS[target]}", "-max_len=256", "-len_control=0",
                    "-detect_leaks=0", f"-artifact_prefix={tmp_path}/", RDMADEV_FUZZ=target)
    assert result.returncode == 0, result.stderr[-6000:]
    first, *_, last = map(int, re.findall(r"(?:INITED|DONE) +cov: (\d+)", result.stderr))
    assert last > first, "the input reaches nothing"


@pytest.mark.parametrize("target, text", [
    pytest.param("mlx5", "6d7a7e7e7e7e7e2e007e7e7e7e7f7e767e7e7e7e7e7e7e"
                 "7e7e7e7e7e7e7e7e7e7e7e7e7e7e7e7e7e7e7e7e302f0a",
                 id="DMA to the head of a MAD slab"),
    pytest.param("mlx5", "0e1e5050505050505050505050503d50505050505050505050503d5050505050"
                 "505050505050505050505050505050505050500a00000000000000000e1e5050"
                 "505050505050505050ff02ffff50505050505050505050505050505050505050"
                 "50500a00000000000000000e1e5050505050505050505050ff02ffff0a",
                 id="a queue's pages are larger than memory"),
    pytest.param("mlx4", "f5ed6b5d0500f2588a6e65745f6563686f5f725100000e",
                 id="a send queue that seems endless")])
def test_what_was_found_stays_mended(build, tmp_path, target, text):
    (tmp_path / "input").write_bytes(bytes.fromhex(text))
    result = fuzzer(build, "-detect_leaks=0", "-timeout=120", tmp_path / "input",
                    RDMADEV_FUZZ=target)
    assert result.returncode == 0 and "Executed" in result.stderr, result.stderr[-6000:]
