"""The qedr driver as it runs on a card, through VFIO, with Linux at the cable's other end."""

import re

import pytest
from test_vfio_driver import (HIDE_DPDK_DRIVERS, KILL_THE_OWNER, WRITE, assert_clean_failure,
                              assert_verified, failing, unbinding)

CARD_COMPLAINS = "emulated FastLinQ|refused a DMA"


def against_linux(tests):
    return f'''"$RDMADEV_BUILD/test/cm/against_linux" --gtest_filter='{tests}' \\
        --no-pci --in-memory --no-telemetry'''


@pytest.fixture(scope="module")
def beside_rxe(guest):
    return guest.run_steps({
        "prepare": HIDE_DPDK_DRIVERS,
        "crash": failing(f"{WRITE} $HCA0", "HCA1="),  # that one is Linux's, and stays a bus master
        "write": f"{WRITE} $HCA0",
        "no file": f"RDMADEV_FIRMWARE=/absent {WRITE} $HCA0",
        "rxe": against_linux("Ethernet.LinuxPingsUs:Ethernet.RpingConnectsToUs:*.WeConnectToRping"),
        "unbind": unbinding("$HCA0"),
    }, "qedr:vfio,crash=create_qp", "rxe")


def test_it_carries_verified_traffic_when_opened_after_a_crash(beside_rxe):
    assert_clean_failure(beside_rxe["crash"], "reopen")
    assert_verified(beside_rxe["write"])
    assert not re.search(CARD_COMPLAINS, beside_rxe.stderr)


def test_unbinding_takes_the_card_from_its_owner(beside_rxe):
    assert "the kernel has taken the card back" in beside_rxe["unbind"].output()


def test_a_missing_firmware_file_is_named(beside_rxe):
    step = beside_rxe["no file"]
    assert step.status == 1
    assert re.search(r"/absent/qed/qed_init_values_zipped-8\.59\.1\.0\.bin.*firmware-qlogic",
                     step.stderr)


def test_rxe_pings_it_and_rping_connects_both_ways(beside_rxe):
    assert "[  PASSED  ] 3 tests" in beside_rxe["rxe"].output()


@pytest.mark.long
@pytest.mark.parametrize("linux", ["rxe", "qedr:kernel"])
def test_every_connection_that_needs_no_ud(guest, linux):
    run = guest.run(f"{HIDE_DPDK_DRIVERS}; {against_linux('Ethernet.*:Vlan.*-*Udaddy*')}",
                    "qedr:vfio", linux)
    assert "[  PASSED  ] 7 tests" in run.output()
    assert not re.search(CARD_COMPLAINS, run.stderr)


@pytest.mark.long
def test_conformance_and_a_clean_start_after_the_owner_is_killed(guest):
    run = guest.run_steps({
        "prepare": HIDE_DPDK_DRIVERS,
        "conformance": "rdmadev-conformance --dev $HCA0 --quick --gtest_brief=1",
        "killed": f"{KILL_THE_OWNER}{WRITE} $HCA0",
    }, "qedr:vfio", timeout=900, step_timeout=600)
    assert int(re.search(r"PASSED  \] (\d+) tests", run["conformance"].output())[1]) > 100
    assert_verified(run["killed"])
    assert not re.search(CARD_COMPLAINS, run.stderr)
