"""Debian's unmodified mlx5_core, mlx5_ib and rdma-core judge the emulated ConnectX."""

import re

import pytest

# server CMD... starts a server, and returns once it listens on TCP port 18515.
PRELUDE = """
server() {
    "$@" >/tmp/server.out 2>&1 &
    server=$!
    until grep -qs ':4853 .* 0A ' /proc/net/tcp /proc/net/tcp6; do
        kill -0 $server || { cat /tmp/server.out; exit 1; }
        sleep 0.05
    done
}
pair() {
    server "$@" -d $HCA0_IBDEV
    "$@" -d $HCA1_IBDEV localhost || { kill $server; cat /tmp/server.out; exit 1; }
    wait $server || { cat /tmp/server.out; exit 1; }
    cat /tmp/server.out >&2
}
"""

PINGPONGS = {
    "rc": "ibv_rc_pingpong -c -n 20",
    "rc_events": "ibv_rc_pingpong -c -n 20 -e",
    "xsrq": "ibv_xsrq_pingpong -n 20",
}
PERFTESTS = ["ib_write_bw", "ib_read_bw", "ib_send_bw"]

RELOAD = """
modprobe -r mlx5_ib mlx5_core
test ! -e /sys/module/mlx5_core
modprobe mlx5_ib
for hca in $HCA0 $HCA1; do
    devices=/sys/bus/pci/devices/$hca
    for net in $devices/net/*; do
        if [ -e $net ]; then ip link set ${net##*/} up; fi
    done
    until grep -qs ACTIVE $devices/infiniband/*/ports/1/state; do sleep 0.1; done
done
"""

# Each port goes to a namespace of its own, so that TCP must cross the cable.
TCP = """
ip netns add far
ip link set $HCA1_NETDEV netns far
ip -n far address add 192.0.2.2/24 dev $HCA1_NETDEV
ip -n far address add 2001:db8::2/64 dev $HCA1_NETDEV nodad
ip -n far link set $HCA1_NETDEV up
ip link add link $HCA0_NETDEV name tagged type vlan id 7
ip -n far link add link $HCA1_NETDEV name tagged type vlan id 7
ip address add 198.51.100.1/24 dev tagged
ip -n far address add 198.51.100.2/24 dev tagged
ip link set tagged up
ip -n far link set tagged up
head -c 500000 /dev/urandom >/tmp/sent
for address in 192.0.2.2 2001:db8::2 198.51.100.2; do
    ip netns exec far busybox nc -l -p 5001 -e dd of=/tmp/received status=none &
    until ss -N far -ltn | grep -q :5001; do sleep 0.05; done
    busybox nc $address 5001 </tmp/sent
    wait $!
    cmp /tmp/sent /tmp/received
    rm /tmp/received
done
ethtool -S $HCA0_NETDEV | sed 's/^ */near /'
ip netns exec far ethtool -S $HCA1_NETDEV | sed 's/^ */far /'
ip -n far link set $HCA1_NETDEV netns 1
"""

ETHERNET_STEPS = {
    "ping": "ping -c 3 -i 0.2 -s 1400 192.0.2.2; ping -c 3 -i 0.2 2001:db8::2",
    "rping": """
        rping -s -a 192.0.2.2 -C 5 -V &
        until rdma resource show cm_id | grep -q LISTEN; do sleep 0.05; done
        rping -c -I 192.0.2.1 -a 192.0.2.2 -C 5 -V -v
        wait $!""",
    "jumbo": """
        ip link set $HCA0_NETDEV mtu 9000
        ip link set $HCA1_NETDEV mtu 9000
        ping -c 1 -w 10 -M do -s 8972 192.0.2.2
        ibv_devinfo -d $HCA0_IBDEV""",
    "selftest": "ethtool -t $HCA0_NETDEV",
    "tcp": TCP,
}


def boot(guest, kind, keys, gid, more_steps):
    # The second card is as awkward as a card may be, and makes Linux register without UMR.
    awkward = f"firmware=awkward,umr=limited{keys}"
    hcas = [f"{kind}:kernel,log=hca0.log", f"{kind}:kernel,log=hca1.log,{awkward}"]
    steps = {"devinfo": "ibv_devinfo -v -d $HCA0_IBDEV"}
    for name, command in PINGPONGS.items():
        steps[name] = f"pair {command}" + (f" -g {gid}" if gid else "")
    for name in PERFTESTS:
        steps[name] = f"pair {name} -F -n 20 -t 8" + (f" -x {gid}" if gid else "")
    steps |= more_steps
    steps["reload"] = RELOAD
    steps["after_reload"] = "pair ibv_rc_pingpong -c -n 20" + (" -g 0" if gid else "")
    steps["unload"] = "modprobe -r mlx5_ib mlx5_core"
    return guest.run_steps({name: PRELUDE + script for name, script in steps.items()}, *hcas,
                           step_timeout=60, timeout=600)


@pytest.fixture(scope="module")
def infiniband(guest):
    return boot(guest, "mlx5-ib", ",issi=0", None, {})


@pytest.fixture(scope="module")
def ethernet(guest):
    # The first GID is the link-local address, and the second the IPv4 one.
    return boot(guest, "mlx5", "", 1, ETHERNET_STEPS)


@pytest.fixture(params=["infiniband", "ethernet"])
def linux(request):
    return request.getfixturevalue(request.param)


def commands(linux, hca):
    return (linux.folder / f"hca{hca}.log").read_text().splitlines()


def test_the_port_is_active(linux, request):
    report = linux["devinfo"].output()
    assert "PORT_ACTIVE" in report
    assert re.search(rf"link_layer:\s+{request.node.callspec.params['linux']}", report, re.I)
    assert re.search(r"vendor_part_id:\s+4119", report)


@pytest.mark.parametrize("name", [*PINGPONGS, "after_reload"])
def test_pingpong(linux, name):
    step = linux[name]
    assert re.search(r"\d+ iters in|success", step.output())
    assert "invalid data" not in step.stdout + step.stderr


@pytest.mark.parametrize("name", PERFTESTS)
def test_perftest(linux, name):
    assert re.search(r"^ \d+ +20 +\d", linux[name].output(), re.M)


def test_the_modules_unload_and_load_again(linux):
    linux["reload"].output()
    linux["unload"].output()
    for hca in range(2):
        names = [line.split()[0] for line in commands(linux, hca)]
        assert names.count("init_hca") == names.count("disable_hca") == 2


def test_the_kernel_log_is_clean(linux):
    linux["unload"].output()
    log = linux.kernel_log[linux.kernel_log.index("mlx5_core"):]
    # Levels up to 4 are warnings and worse.
    assert re.findall(r"^(?:<[0-4]>.*|.*(?:timeout|timed out|fail).*)", log, re.M | re.I) == []


def test_the_emulator_refused_nothing(linux):
    linux["unload"].output()
    assert "emulated ConnectX" not in linux.stderr


def test_linux_registers_memory_with_umr(linux):
    assert any(line.startswith("wqe") and "umr" in line for line in commands(linux, 0))


def test_linux_answers_page_requests_and_reclaims(linux):
    lines = commands(linux, 1)
    running = lines[next(i for i, line in enumerate(lines) if line.startswith("init_hca")):
                    next(i for i, line in enumerate(lines) if line.startswith("teardown_hca"))]
    for op_mod in ("0x1", "0x2"):
        assert any(line.startswith(f"manage_pages op_mod={op_mod}") for line in running)


def test_linux_falls_back_to_issi_0(infiniband):
    names = {line.split()[0] for line in commands(infiniband, 1)}
    assert "create_srq" in names and not names & {"set_issi", "create_rmp"}


def test_ping(ethernet):
    assert ethernet["ping"].output().count(" 0% packet loss") == 2


def test_rping(ethernet):
    assert ethernet["rping"].output().count("ping data: rdma-ping-") == 5


def test_jumbo_frames(ethernet):
    assert re.search(r"active_mtu:\s+4096", ethernet["jumbo"].output())


def test_the_drivers_self_test_passes_with_its_loopback(ethernet):
    report = ethernet["selftest"].output()
    assert "PASS" in report and re.search(r"Loopback Test\s+0", report)


def test_tcp_crosses_with_every_offload(ethernet):
    counters = dict(re.findall(r"^(\w+ \w+): (\d+)$", ethernet["tcp"].output(), re.M))
    for name in ("near tx_tso_packets", "near tx_csum_partial", "near tx_added_vlan_packets",
                 "far rx_csum_complete", "far rx_removed_vlan_packets"):
        assert int(counters[name]) > 0, name
