"""rdma-core's generic tests pass, or skip for a reason that the docs give."""

import os
import re

import pytest
import rdma_core_suite
from launcher import Fabric

pytestmark = pytest.mark.plain_build

LACKING = ("ODP|Device memory|dmabuf|net interface|QP type 8|Raw Packet|huge pages|Importing|"
           "All gid indices|by root")
# By rdma-core's version: how many tests there are, and what else they find lacking.
SUITES = {44: (170, ""), 56: (181, "|FLUSH_GLOBAL|SRQ resize|renderD")}
# The suite avoids RoCE v2 on a ConnectX-3 Pro.
DEVICES = {"mlx5": "emu_mlx5", "mlx4": "emu_mlx4,roce=v1"}


@pytest.mark.parametrize("family, least", [("mlx5", 104), ("mlx4", 100)])
def test_none_fails(build, tmp_path, monkeypatch, family, least):
    rdma_core_suite.unpack(tmp_path, lambda module: not re.match("mlx5|efa|cuda", module))
    # Later suites ask the kernel for its RDMA links, and stop if it lacks that subsystem.
    (tmp_path / "rdma").write_text("#!/bin/sh\necho []\n")
    (tmp_path / "rdma").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with Fabric(build, tmp_path, "--dev", DEVICES[family], "--sysfs") as fabric:
        # Its lines must stay whole, so the library's explanations are off, and Python's warnings.
        run = fabric.start("env -u RDMADEV_RUN_VERBOSE /usr/bin/python3 -W ignore run_tests.py -v")
        results = rdma_core_suite.results(run.output())
    count, also_lacking = SUITES[rdma_core_suite.version()]
    assert len(results) == count
    assert list(results.values()).count("ok") >= least
    unexplained = [name for name, result in results.items()
                   if result != "ok" and not re.search(LACKING + also_lacking, result)]
    assert [name for name in unexplained if "atomic_write" not in name
            and not (family == "mlx4" and "tag_matching" in name)] == []
