"""Debian's unmodified drivers judge each model of ConnectX, all in one boot."""

import re

import pytest
from test_linux import PRELUDE
from test_vfio_driver import HIDE_DPDK_DRIVERS, VFIO, assert_verified

pytestmark = pytest.mark.long

# Cabled in pairs. test_linux.py has the ConnectX-5.
CARDS = [("mlx5:kernel", "cx4lx", 0x1015), ("mlx5:kernel", "cx6dx", 0x101d),
         ("mlx5:kernel", "cx7", 0x1021), ("mlx5:kernel", "vf", 0x101e),
         ("mlx5-ib:kernel", "cx7", 0x1021), ("mlx5-ib:kernel", "vf", 0x101e),
         ("mlx5:vfio", "vf", 0x101e), ("mlx5:vfio", "cx6dx", 0x101d)]
LINUXS = range(6)
SPEEDS = [25_000, 200_000, 400_000, 400_000]

ON_A_VIRTUAL_FUNCTION = """
    run='rdmadev-perf write-bw --cm --verify --iters 20 --dev'
    $run $HCA6,ip=198.51.100.1/24,mac=02:00:00:00:00:77 --json
    rdmadev-info --check --dev $HCA6 >check || true
    rdmadev-info --dev $HCA6,mac=02:00:00:00:00:77 >info"""

# Linux cannot reset a card while it waits for it, so our driver must leave it stopped.
HAND_OVER = f"""
    rdmadev-perf write-bw --iters 1000000000 --dev $HCA7 >busy 2>&1 &
    until grep -q % busy; do kill -0 $!; sleep 0.2; done
    echo $HCA7 >{VFIO}/unbind
    wait $! || echo status $?
    echo >/sys/bus/pci/devices/$HCA7/driver_override
    echo $HCA7 >/sys/bus/pci/drivers/mlx5_core/bind
    ls /sys/bus/pci/devices/$HCA7/infiniband"""


def pingpong(first):
    """With a GRH, which on Ethernet is between the link-local addresses."""
    return f"""{PRELUDE}
        HCA0_IBDEV=$HCA{first}_IBDEV HCA1_IBDEV=$HCA{first + 1}_IBDEV
        pair ibv_rc_pingpong -c -n 20 -g 0"""


@pytest.fixture(scope="module")
def models(guest):
    steps = {"prepare": HIDE_DPDK_DRIVERS}
    steps |= {f"devinfo {card}": f"ibv_devinfo -v -d $HCA{card}_IBDEV" for card in LINUXS}
    steps |= {f"ethtool {card}": f"ethtool $HCA{card}_NETDEV" for card in range(len(SPEEDS))}
    steps |= {f"pingpong {card}": pingpong(card) for card in LINUXS[::2]}
    steps |= {"no grh": PRELUDE + "HCA0_IBDEV=$HCA4_IBDEV HCA1_IBDEV=$HCA5_IBDEV\n"
                                  "pair ibv_rc_pingpong -n 1",
              "ours": ON_A_VIRTUAL_FUNCTION, "hand over": HAND_OVER}
    # Without its cache of thousands of keys, Linux starts each card far sooner.
    hcas = [f"{kind},model={model},umr=same-page-size,log=hca{index}.log"
            for index, (kind, model, _) in enumerate(CARDS)]
    return guest.run_steps(steps, *hcas, options=["--memory=2048"], timeout=900)


@pytest.mark.parametrize("card", LINUXS)
def test_the_port_is_active(models, card):
    report = models[f"devinfo {card}"].output()
    assert "PORT_ACTIVE" in report
    assert re.search(rf"vendor_part_id:\s+{CARDS[card][2]}$", report, re.M)


@pytest.mark.parametrize("card, speed", enumerate(SPEEDS))
def test_linux_reads_the_same_speed_as_our_driver(models, card, speed):
    assert f"Speed: {speed}Mb/s" in models[f"ethtool {card}"].output()


@pytest.mark.parametrize("first", LINUXS[::2])
def test_each_pair_carries_data(models, first):
    step = models[f"pingpong {first}"]
    assert "20 iters in" in step.output() and "invalid data" not in step.stdout + step.stderr


def test_linux_treats_the_virtual_functions_as_such(models):
    assert re.search(r"00:13\.0.*Assigned random MAC address", models.kernel_log)
    assert "Failed to modify QP to RTR" in models["no grh"].stderr + models["no grh"].stdout


def test_only_a_virtual_functions_port_setting_is_refused(models):
    models["hand over"].output()
    assert "emulated ConnectX" not in models.stderr
    log = models.kernel_log[models.kernel_log.index("mlx5_core"):]
    complaints = re.findall(r"^<[0-4]>.*", log, re.M)
    assert [line for line in complaints if not re.search(r"00:13\.0.*ACCESS_REG", line)] == []


def test_our_driver_runs_on_a_virtual_function_through_vfio(models):
    assert_verified(models["ours"])
    assert "function: a virtual function" in (models.folder / "check").read_text()
    assert "02:00:00:00:00:77" in (models.folder / "info").read_text()


def test_linux_takes_a_card_that_was_unbound_from_under_our_driver(models):
    assert re.fullmatch(r"status 1\nmlx5_\d+\n", models["hand over"].output())
