"""The drop-in libraries need nothing of the program's DPDK, and leave it alone."""

import subprocess

import pytest
from launcher import Fabric

LIBRARIES = ["libibverbs.so.1", "librdmacm.so.1", "libibumad.so.3"]
EAL = ["--no-huge", "-m", "64", "--no-pci", "--no-shconf", "--no-telemetry"]
ALL_WORKED = "before: 1\nEAL: 1\nduring: 1\nafter: 1\n"
VALGRIND = "valgrind --quiet --error-exitcode=9 --fair-sched=yes"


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
        assert ALL_WORKED in fabric.start([build / "test/compat/own_dpdk", *EAL]).output()


@pytest.mark.plain_build
def test_our_eal_for_a_port_leaves_the_program_and_its_eal_alone(build):
    launcher = [build / "apps/run/rdmadev-run", "--dev", "emu_mlx5,port=net_null0", "--"]
    text = subprocess.check_output([*launcher, build / "test/compat/own_dpdk", *EAL], text=True)
    assert ALL_WORKED in text
    text = subprocess.check_output(
        [*launcher, build / "test/compat/test_compat", "--gtest_filter=*Syslog*"], text=True)
    assert "[  PASSED  ] 1 test" in text


@pytest.mark.plain_build
def test_valgrind_finds_nothing(build, tmp_path):
    with Fabric(build, tmp_path) as fabric:
        assert "max_qp" in fabric.start(f"{VALGRIND} ibv_devinfo -v").output()


@pytest.mark.plain_build
def test_valgrind_still_finds_the_programs_own_error(build, tmp_path):
    program = tmp_path / "overrun"
    source = "#include <stdlib.h>\nint main(void) { ((volatile char*)malloc(8))[8] = 1; }"
    subprocess.run(["cc", "-w", "-x", "c", "-", "-o", program], input=source, text=True, check=True)
    launcher = [build / "apps/run/rdmadev-run", "--dev", "emu_mlx5,cable=none", "--"]
    run = subprocess.run([*launcher, "sh", "-c", f'{VALGRIND} "$0"', program],
                         capture_output=True, text=True, check=False)
    assert run.returncode == 9
    assert "Invalid write of size 1" in run.stderr


@pytest.mark.long
def test_valgrind_runs_a_program_on_a_card(guest):
    run = guest.run(f"rdmadev-run --dev $HCA0 -- {VALGRIND} ibv_devinfo -v", "mlx5:vfio",
                    timeout=900)
    assert "max_qp" in run.output()
