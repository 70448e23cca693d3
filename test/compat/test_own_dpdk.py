"""The drop-in libraries need nothing of the program's DPDK, and leave it alone."""

import subprocess

import pytest
from launcher import Fabric

LIBRARIES = ["libibverbs.so.1", "librdmacm.so.1", "libibumad.so.3"]


@pytest.mark.parametrize("library", LIBRARIES)
def test_no_dpdk_is_loaded_or_shown(build, library):
    path = build / "lib/compat" / library
    for command in (["readelf", "--dynamic"], ["nm", "--dynamic"]):
        text = subprocess.check_output([*command, path], text=True)
        assert "libc.so" in text or "GLIBC" in text
        assert "rte_" not in text


@pytest.mark.plain_build
def test_verbs_work_before_during_and_after_the_programs_eal(build, tmp_path):
    with Fabric(build, tmp_path) as fabric:
        text = fabric.start([build / "test/compat/own_dpdk", "--no-huge", "-m", "64", "--no-pci",
                             "--no-shconf", "--no-telemetry"]).output()
    assert "before: 1\nEAL: 1\nduring: 1\nafter: 1\n" in text
