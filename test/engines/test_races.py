"""ThreadSanitizer watches each path that several threads share."""

import os
import subprocess
import sys

import pytest

from test_engines import DEVICE, PERF, SHARED, SIZES, STREAMS

pytestmark = [pytest.mark.long, pytest.mark.plain_build]

CONFORMANCE = "test/conformance/rdmadev-conformance --quick --service-lcore --dev"
RUNS = [f"{SHARED} {DEVICE}", f"{SHARED} {DEVICE},capture=all.pcapng,drop=0.001",
        *(f"{PERF} {stream} --dev {DEVICE} {SIZES}" for stream in STREAMS),
        *(f"{CONFORMANCE} emu_{family},ip=192.0.2.1/24" for family in ("mlx5", "mlx4", "qedr")),
        "test/cm/test_cm --gtest_filter=ServiceLcore.*",
        "test/mad/test_mad --gtest_filter=*OnAServiceLcore*",
        "apps/run/rdmadev-run --dev emu_mlx5,cable=none,ip=192.0.2.1/24 -- "
        "test/compat/test_compat --gtest_filter=*Thread*"]


@pytest.fixture(scope="module")
def folder(repository, build):
    folder = build / "threads"
    if not (folder / "build.ninja").exists():
        # DPDK's rings use atomics that the sanitizer can see only in their C11 form.
        subprocess.run(["meson", "setup", folder, repository, "-Db_sanitize=thread",
                        "-Db_lundef=false", "-Doptimization=1", "-Dwerror=false",
                        "-Dcpp_args=-DRTE_USE_C11_MEM_MODEL -Wno-tsan"], check=True)
    subprocess.run(["ninja", "-C", folder, "apps/nvmf/rdmadev-nvmf", "test/compat/test_compat",
                    *{line.split()[0] for line in RUNS}], check=True)
    return folder


def watch(repository, folder, *command):
    options = f"halt_on_error=1 suppressions={repository / 'test/engines/races.supp'}"
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600,
                            env=os.environ | {"TSAN_OPTIONS": options, "RDMADEV_BUILD": folder})
    assert result.returncode == 0, result.stdout + result.stderr
    assert "[  PASSED  ] 0 tests" not in result.stdout


@pytest.mark.parametrize("line", RUNS)
def test_there_is_no_race(repository, folder, line):
    watch(repository, folder, *line.split())


def test_nor_in_a_target_on_two_lcores(repository, folder):
    watch(repository, folder, sys.executable, "-m", "pytest",
          repository / "test/nvmf/test_program.py::test_two_lcores_serve_a_file_and_count")
