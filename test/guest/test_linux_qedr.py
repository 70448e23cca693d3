"""Debian's unmodified qed, qede and qedr, with the vendor's firmware file, judge the FastLinQ."""

import re

import pytest
from test_linux import ETHERNET_STEPS, NVME, PRELUDE, RELOAD, TCP

# gid HCA_NAME VERSION PATTERN prints the index of the first such GID.
GID = """
gid() {
    cd /sys/class/infiniband/$1/ports/1
    for file in $(grep -l $3 gids/?); do
        if grep -q "$2" gid_attrs/types/${file#*/}; then echo ${file#*/}; return; fi
    done
    exit 1
}
"""
V1, IPV4, IPV6 = (f"$(gid $HCA0_IBDEV {which})" for which in ("v1 fe80", "v2 c000", "v2 2001"))

PINGPONGS = {
    "v1": f"pair ibv_rc_pingpong -c -n 20 -g {V1}",
    "ipv4_events": f"pair ibv_rc_pingpong -c -n 20 -e -g {IPV4}",
    "ipv6": f"pair ibv_rc_pingpong -c -n 20 -g {IPV6}",
}
# The small ones are inline, and wrap their queues. Without -b a server stays in RTR: see below.
PERFTESTS = {
    "write": "ib_write_bw -b -n 20 -t 8",
    "read": "ib_read_bw -b -n 20 -t 8",
    "send": "ib_send_bw -b -n 300 -t 8 -r 16 -s 100 -I 100",
}
LONG_PERFTESTS = {
    "two_levels": "ib_write_bw -n 5 -t 1 -s 40000000",
    "latency": "ib_write_lat -n 300",
    "atomic": "ib_atomic_bw -n 20 -t 8",
}

QUICK = {
    "devinfo": "ibv_devinfo -v -d $HCA0_IBDEV",
    "firmware": "modinfo -F firmware qed",
    "ping": ETHERNET_STEPS["ping"],
    **PINGPONGS,
    **{name: f"pair {command} -F -x {IPV4}" for name, command in PERFTESTS.items()},
    "rping": ETHERNET_STEPS["rping"],
}
LONG = {
    **{name: f"pair {command} -F -x {IPV4}" for name, command in LONG_PERFTESTS.items()},
    "nvme": NVME,
    "srq": f"pair ibv_srq_pingpong -c -n 600 -g {IPV4}",
    "jumbo": ETHERNET_STEPS["jumbo"],
    "tcp": TCP,
    "reload": RELOAD,
    "after_reload": "pair ibv_rc_pingpong -c -n 20 -g 0",
}
WITH_RXE = {
    "pingpong": f"""
        server ibv_rc_pingpong -c -n 20 -d $HCA0_IBDEV -g {IPV4}
        ibv_rc_pingpong -c -n 20 -d $HCA1_IBDEV -g $(gid $HCA1_IBDEV v2 c000) localhost
        wait $server""",
    "rping": ETHERNET_STEPS["rping"],
    "nvme": NVME,
}

# What the drivers say, at the level of a notice, of a card that is well.
USUAL = r"discovered and registered \d RDMA funcs|Link is (up|down)"


def boot(guest, steps, peer):
    prelude = f"modules='qedr qede qed'{PRELUDE}{GID}"
    steps = steps | {"unload": "modprobe -r $modules"}
    return guest.run_steps({name: prelude + script for name, script in steps.items()},
                           "qedr:kernel,log=hca0.log", peer, timeout=900)


@pytest.fixture(scope="module")
def quick(guest):
    return boot(guest, QUICK, "qedr:kernel,log=hca1.log")


@pytest.fixture(scope="module")
def thorough(guest):
    return boot(guest, LONG, "qedr:kernel,log=hca1.log,firmware=awkward")


@pytest.fixture(scope="module")
def with_rxe(guest):
    return boot(guest, WITH_RXE, "rxe")


def complaints(linux):
    """Of the kernel, and of the emulator. qed reports its errors as notices."""
    linux["unload"].output()
    log = linux.kernel_log[linux.kernel_log.index("qede init"):]
    lines = re.findall(r"(?mi)^(?:<[0-4]>.*|<5>.*qed.*|.*(?:timeout|timed out|fail).*)", log)
    for file in linux.folder.glob("hca?.log"):
        lines += re.findall(r"^refused.*", file.read_text(), re.M)
    return [line for line in lines if not re.search(USUAL, line)]


def check_pingpong(step):
    assert re.search(r"\d+ iters in", step.output())
    assert "invalid data" not in step.stdout + step.stderr


def check_perftest(step, command):
    iterations = re.search(r"-n (\d+)", command)[1]
    assert re.search(rf"^ \d+ +{iterations} +\d", step.output(), re.M)


def test_the_port_is_active(quick):
    report = quick["devinfo"].output()
    assert "PORT_ACTIVE" in report and re.search(r"vendor_part_id:\s+32880", report)
    assert quick["firmware"].output() == "qed/qed_init_values_zipped-8.59.1.0.bin\n"


def test_ping(quick):
    assert quick["ping"].output().count(" 0% packet loss") == 2


@pytest.mark.parametrize("name", PINGPONGS)
def test_pingpong(quick, name):
    check_pingpong(quick[name])


def test_each_flavor_of_roce_was_used(quick):
    requesters = re.findall(r"^ramrod create_qp .*sq_pbl_addr.*",
                            (quick.folder / "hca0.log").read_text(), re.M)
    flavors = {"".join(re.findall(r"roce_flavor=(\w+)", line)) for line in requesters}
    assert flavors == {"", "0x1", "0x2"}


@pytest.mark.parametrize("name", PERFTESTS)
def test_perftest(quick, name):
    check_perftest(quick[name], PERFTESTS[name])


def test_rping(quick):
    assert quick["rping"].output().count("ping data: rdma-ping-") == 5


def test_nobody_complains(quick):
    assert complaints(quick) == []


@pytest.mark.long
class TestThoroughly:
    @pytest.mark.parametrize("name", LONG_PERFTESTS)
    def test_perftest(self, thorough, name):
        check_perftest(thorough[name], LONG_PERFTESTS[name])

    def test_linux_made_a_pbl_of_two_levels(self, thorough):
        assert "two_level_pbl=0x1" in (thorough.folder / "hca0.log").read_text()

    @pytest.mark.parametrize("name", ["srq", "after_reload"])
    def test_pingpong(self, thorough, name):
        check_pingpong(thorough[name])

    @pytest.mark.parametrize("name", ["nvme", "tcp", "reload"])
    def test_step_passes(self, thorough, name):
        thorough[name].output()

    def test_jumbo_frames(self, thorough):
        assert re.search(r"active_mtu:\s+4096", thorough["jumbo"].output())

    def test_linux_complains_only_of_two_events_that_it_has_no_case_for(self, thorough):
        """A first packet in RTR, and a QP's last receive from an SRQ."""
        assert {re.sub(r".*\](unsupported event \d+) .*", r"\1", line)
                for line in complaints(thorough)} == {"unsupported event 1", "unsupported event 4"}


@pytest.mark.long
def test_linuxs_qedr_talks_to_soft_roce(with_rxe):
    check_pingpong(with_rxe["pingpong"])
    assert with_rxe["rping"].output().count("ping data: rdma-ping-") == 5
    with_rxe["nvme"].output()
    assert complaints(with_rxe) == []
