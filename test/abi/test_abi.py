"""A program that was built against the recorded interface keeps working."""

import re
import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.plain_build


def compare(repository, *options):
    script = repository / "scripts/tools/abi.py"
    return subprocess.run([sys.executable, script, "compare", *options],
                          capture_output=True, text=True, check=False)


def test_nothing_has_broken(repository):
    result = compare(repository)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_library_exports_just_what_is_recorded(repository, build):
    recorded = re.findall(r"<elf-symbol name='function_(\w+)'",
                          (repository / "test/abi/rdmadev.abi").read_text())
    symbols = subprocess.run(["nm", "-D", "--defined-only", build / "librdmadev.so"],
                             capture_output=True, text=True, check=True).stdout
    assert set(re.findall(r" T (\w+)@@RDMADEV_0$", symbols, re.MULTILINE)) == set(recorded)


@pytest.mark.parametrize("header, old, new, breaks", [
    ("queue", "int rdmadev_destroy_cq(struct rdmadev_cq* cq);", "", True),
    ("queue", "cq, uint32_t cqe);", "cq, uint64_t cqe);", True),
    ("queue", "RDMADEV_QPT_UD = 4", "RDMADEV_QPT_UD = 5", True),
    ("queue", "  uint32_t srq_num;", "  uint32_t first;\n  uint32_t srq_num;", True),
    ("queue", "  uint32_t cqe; /*", "  uint16_t cqe; /*", True),
    ("io", "  uint32_t lkey;", "  uint32_t lkey;\n  uint64_t more;", True),
    ("mad", "RDMADEV_MAD_SIZE 256", "RDMADEV_MAD_SIZE 512", True),
    ("device", "  uint32_t pkey_count;", "  uint32_t pkey_count;\n  uint64_t more;", False),
    ("queue", "  RDMADEV_QPS_ERR = 6,", "  RDMADEV_QPS_ERR = 6,\n  RDMADEV_QPS_MORE = 7,", False),
    ("list", "int rdmadev_list(", "int rdmadev_more(void);\nint rdmadev_list(", False)])
def test_a_break_is_told_from_growth(repository, tmp_path, header, old, new, breaks):
    shutil.copytree(repository / "lib/rdmadev/include", tmp_path, dirs_exist_ok=True)
    path = tmp_path / f"rdmadev_{header}.h"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    result = compare(repository, "--headers", tmp_path)
    assert (result.returncode >= 4, result.stderr) == (breaks, ""), result.stdout
