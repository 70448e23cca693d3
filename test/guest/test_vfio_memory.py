"""The memory tests on cards that vfio-pci holds, where pages are pinned and an IOMMU translates."""

import re

import pytest
from test_vfio_driver import HIDE_DPDK_DRIVERS


def through_the_drop_in(hca):
    return f"""rdmadev-run --dev {hca},ip=192.0.2.1/24 -- \\
        "$RDMADEV_BUILD/test/compat/test_memory" --gtest_filter='-*/2:*/3:*/4:*/5'"""


@pytest.fixture(scope="module")
def mellanox(guest):
    return guest.run_steps({
        "prepare": HIDE_DPDK_DRIVERS,
        "native": '"$RDMADEV_BUILD/test/guest/vfio_memory"',
        "mlx5": through_the_drop_in("$HCA0"),
        "mlx4": through_the_drop_in("$HCA1"),
    }, "mlx5:vfio", "mlx4:vfio")


@pytest.fixture(scope="module")
def qlogic(guest):
    return guest.run_steps({"qedr": through_the_drop_in("$HCA0")}, "qedr:vfio")


def assert_all_passed(run, family):
    assert int(re.search(r"PASSED  \] (\d+) tests", run[family].output())[1]) >= 20
    assert "refused a DMA" not in run.stderr


def test_the_native_library_neither_leaks_nor_deadlocks(mellanox):
    assert "[  PASSED  ] 2 tests" in mellanox["native"].output()


@pytest.mark.parametrize("family", ["mlx5", "mlx4"])
def test_a_region_keeps_the_pages_that_it_was_given(mellanox, family):
    assert_all_passed(mellanox, family)


def test_so_does_one_on_qedr(qlogic):
    assert_all_passed(qlogic, "qedr")
