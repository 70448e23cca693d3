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
