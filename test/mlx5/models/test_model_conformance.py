"""The conformance suite on each model of ConnectX. test/conformance has the ConnectX-5."""

import json
import subprocess

import pytest

ETHERNET = "ip=192.0.2.1/24"
LONG = pytest.mark.long


@pytest.mark.plain_build
@pytest.mark.parametrize("keys", [
    f"model=vf,{ETHERNET}",
    pytest.param(f"model=cx4lx,{ETHERNET}", marks=LONG),
    pytest.param(f"model=cx6dx,{ETHERNET}", marks=LONG),
    pytest.param(f"model=cx7,{ETHERNET}", marks=LONG),
    pytest.param("model=cx7,link=ib", marks=LONG),
    pytest.param("model=vf,link=ib", marks=LONG),
])
def test_every_case_passes(build, tmp_path, keys):
    without_tags = ["--gtest_filter=-Tags.*:*/tag_matching"] if "cx4lx" in keys else []
    run = subprocess.run(
        [build / "test/conformance/rdmadev-conformance", "--dev", f"emu_mlx5,{keys}", "--quick",
         "--gtest_brief=1", "--gtest_output=json:suite.json", *without_tags],
        cwd=tmp_path, capture_output=True, text=True, timeout=600, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    report = json.loads((tmp_path / "suite.json").read_text())
    results = [case["result"] for suite in report["testsuites"] for case in suite["testsuite"]]
    assert len(results) > 100 and set(results) == {"COMPLETED"}
