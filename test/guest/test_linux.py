"""Debian's unmodified kernel drivers and rdma-core judge the emulated ConnectX cards."""

import functools
import re
import subprocess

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

MODULES = {"mlx5": "mlx5_ib mlx5_core", "mlx4": "mlx4_ib mlx4_en mlx4_core"}
# The second card is as awkward as a card may be. An mlx5 makes Linux register without UMR.
AWKWARD = {"mlx5": "umr=limited", "mlx5-ib": "umr=limited,issi=0",
           "mlx4": "prefetch=early,vpi=sense", "mlx4-ib": "prefetch=early,model=plain"}

RELOAD = """
modprobe -r $modules
for module in $modules; do test ! -e /sys/module/$module; done
modprobe -a $modules
for hca in $HCA0 $HCA1; do
    devices=/sys/bus/pci/devices/$hca
    for net in $devices/net/*; do
        if [ -e $net ]; then ip link set ${net##*/} up; fi
    done
    until grep -qs ACTIVE $devices/infiniband/*/ports/1/state; do sleep 0.1; done
done
# IPv6 may start a second after the port is active, and RTR waits only that long for a neighbour.
for net in /sys/bus/pci/devices/$HCA0/net/*; do
    until [ ! -e $net ] || ping -c 1 -W 1 fe80::ff:fe00:2%${net##*/}; do sleep 0.1; done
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
    # In one write: whether small ones merge into a frame for TSO depends on the timing.
    busybox nc $address 5001 -e dd if=/tmp/sent bs=500000 status=none
    wait $!
    cmp /tmp/sent /tmp/received
    rm /tmp/received
done
ethtool -S $HCA0_NETDEV | sed 's/^ */near /'
ip netns exec far ethtool -S $HCA1_NETDEV | sed 's/^ */far /'
ip -n far link set $HCA1_NETDEV netns 1
"""

# Linux's NVMe host registers each buffer by a work request, and its target invalidates it.
NVME = """
modprobe -a nvmet-rdma nvme-rdma
mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
modprobe brd rd_nr=1 rd_size=4096
cd /sys/kernel/config/nvmet
mkdir subsystems/test subsystems/test/namespaces/1 ports/1
echo 1 >subsystems/test/attr_allow_any_host
printf /dev/ram0 >subsystems/test/namespaces/1/device_path
echo 1 >subsystems/test/namespaces/1/enable
echo ipv4 >ports/1/addr_adrfam
echo rdma >ports/1/addr_trtype
echo 192.0.2.2 >ports/1/addr_traddr
echo 4420 >ports/1/addr_trsvcid
ln -s $PWD/subsystems/test ports/1/subsystems/test
echo transport=rdma,traddr=192.0.2.2,host_traddr=192.0.2.1,nqn=test,queue_size=16 >/dev/nvme-fabrics
until [ -b /dev/nvme0n1 ]; do sleep 0.05; done
head -c 2M /dev/urandom >/tmp/blocks
dd if=/tmp/blocks of=/dev/nvme0n1 bs=1M oflag=direct status=none
cmp -n 2M /tmp/blocks /dev/ram0
dd if=/dev/nvme0n1 bs=100K iflag=direct status=none | cmp -n 2M /tmp/blocks -
echo 1 >/sys/class/nvme/nvme0/delete_controller
rm ports/1/subsystems/test
"""

# Numbers of objects and addresses, which each driver picks for itself.
OWN_NUMBERS = re.compile(r"qpn|index|imm|modifier|key|mtt_addr|(.*\.)?(pd|mkey_7_0|start_addr)"
                         r"|fmr\.(mem_key|buf_list)|data0\.(lkey|addr)")
# A field's value from Linux, and from us.
FAST_REGISTRATION_DIFFERS = {
    # Where the firmware allows it, we also set the atomic right, so that an earlier one is lost.
    # Linux's kernel relaxes the order of writes unasked. Our users may be polling the memory.
    "mlx5": {"umr.mkey_mask": ("0x209e2143", "0x20be2143"),
             "memory_key_mkey_entry.relaxed_ordering_write": ("0x1", None)},
    # The request cannot allow binding, so the key must. Linux's kernel binds no windows.
    "mlx4": {"bind_enable": (None, "0x1")},
}

ETHERNET_STEPS = {
    "ping": "ping -c 3 -i 0.2 -s 1400 192.0.2.2; ping -c 3 -i 0.2 2001:db8::2",
    "rping": """
        $RPING -s -a 192.0.2.2 -C 5 -V &
        until rdma resource show cm_id | grep -q LISTEN; do sleep 0.05; done
        $RPING -c -I 192.0.2.1 -a 192.0.2.2 -C 5 -V -v
        wait $!""",
    "jumbo": """
        ip link set $HCA0_NETDEV mtu 9000
        ip link set $HCA1_NETDEV mtu 9000
        ping -c 1 -w 10 -M do -s 8972 192.0.2.2
        ibv_devinfo -d $HCA0_IBDEV""",
    "selftest": "ethtool -t $HCA0_NETDEV",
    "tcp": TCP,
}


def boot(guest, kind):
    family = kind.removesuffix("-ib")
    hcas = [f"{kind}:kernel,log=hca0.log",
            f"{kind}:kernel,log=hca1.log,firmware=awkward,{AWKWARD[kind]}"]
    # On mlx5 this is the IPv4 address. On mlx4 it is the link-local one, with RoCE v2.
    gid = 1 if kind == family else None
    steps = {"addresses": "ip -6 -oneline address show scope link -tentative",
             "devinfo": "ibv_devinfo -v -d $HCA0_IBDEV"}
    for name, command in PINGPONGS.items():
        steps[name] = f"pair {command}" + (f" -g {gid}" if gid else "")
    for name in PERFTESTS:
        steps[name] = f"pair {name} -F -n 20 -t 8" + (f" -x {gid}" if gid else "")
    if gid:
        steps |= {"nvme": NVME} | ETHERNET_STEPS
    steps["reload"] = RELOAD
    steps["after_reload"] = "pair ibv_rc_pingpong -c -n 20" + (" -g 0" if gid else "")
    steps["unload"] = "modprobe -r $modules"
    prelude = f"modules='{MODULES[family]}'{PRELUDE}"
    run = guest.run_steps({name: prelude + script for name, script in steps.items()}, *hcas,
                          step_timeout=60, timeout=600)
    run.kind, run.family = kind, family
    return run


@pytest.fixture(scope="module")
def booted(guest):
    return functools.cache(lambda kind: boot(guest, kind))


@pytest.fixture(params=["mlx5-ib", "mlx5", pytest.param("mlx4-ib", marks=pytest.mark.long), "mlx4"])
def linux(booted, request):
    return booted(request.param)


def only(*kinds):
    return pytest.mark.parametrize("linux", kinds, indirect=True)


on_ethernet = only("mlx5", "mlx4")
on_mlx5 = only("mlx5-ib", "mlx5")


def commands(linux, hca):
    return (linux.folder / f"hca{hca}.log").read_text().splitlines()


def test_the_port_is_active(linux):
    report = linux["devinfo"].output()
    assert "PORT_ACTIVE" in report
    link = "Ethernet" if linux.kind == linux.family else "InfiniBand"
    assert re.search(rf"link_layer:\s+{link}", report)
    part = {"mlx5": 4119, "mlx4": 4103}[linux.family]
    assert re.search(rf"vendor_part_id:\s+{part}", report)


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
        last = {"mlx5": "disable_hca", "mlx4": "unmap_fa"}[linux.family]
        assert names.count("init_hca") == names.count(last) == 2


def test_the_kernel_log_is_clean(linux):
    linux["unload"].output()
    log = linux.kernel_log[linux.kernel_log.index(f"{linux.family}_core"):]
    log = re.sub(r"<4>.* mlx4_en: .*: (Using \d+ [RT]X rings|Initializing port)", "", log)
    # Levels up to 4 are warnings and worse.
    assert re.findall(r"^(?:<[0-4]>.*|.*(?:timeout|timed out|fail).*)", log, re.M | re.I) == []


def test_the_emulator_refused_nothing(linux):
    linux["unload"].output()
    assert "emulated ConnectX" not in linux.stderr
    if linux.family == "mlx4":
        assert [line for hca in range(2) for line in commands(linux, hca)
                if not re.search("^wqe|^bus|-> ok", line)] == []


@on_mlx5
def test_linux_registers_memory_with_umr(linux):
    assert any(line.startswith("wqe") and "umr" in line for line in commands(linux, 0))


@on_mlx5
def test_linux_answers_page_requests_and_reclaims(linux):
    lines = commands(linux, 1)
    running = lines[next(i for i, line in enumerate(lines) if line.startswith("init_hca")):
                    next(i for i, line in enumerate(lines) if line.startswith("teardown_hca"))]
    for op_mod in ("0x1", "0x2"):
        assert any(line.startswith(f"manage_pages op_mod={op_mod}") for line in running)


@only("mlx5-ib")
def test_linux_falls_back_to_issi_0(linux):
    names = {line.split()[0] for line in commands(linux, 1)}
    assert "create_srq" in names and not names & {"set_issi", "create_rmp"}


@on_ethernet
def test_both_interfaces_are_ready_when_the_command_starts(linux):
    assert re.findall(r"fe80::ff:fe00:(\d)/", linux["addresses"].output()) == ["1", "2"]


@on_ethernet
def test_ping(linux):
    assert linux["ping"].output().count(" 0% packet loss") == 2


@on_ethernet
def test_rping(linux):
    assert linux["rping"].output().count("ping data: rdma-ping-") == 5


@on_ethernet
def test_jumbo_frames(linux):
    assert re.search(r"active_mtu:\s+4096", linux["jumbo"].output())


@on_ethernet
def test_the_drivers_self_test_passes_with_its_loopback(linux):
    report = linux["selftest"].output()
    assert "PASS" in report and re.search(r"Loopback Test\s+0", report)


@on_ethernet
def test_tcp_crosses_with_every_offload(linux):
    counters = dict(re.findall(r"^(\w+ \w+): (\d+)$", linux["tcp"].output(), re.M))
    offloads = {"mlx5": ["near tx_tso_packets", "near tx_csum_partial", "far rx_csum_complete",
                         "near tx_added_vlan_packets", "far rx_removed_vlan_packets"],
                "mlx4": ["near tso_packets", "near tx_chksum_offload", "far rx_csum_good"]}
    for name in offloads[linux.family]:
        assert int(counters[name]) > 0, name


def fast_registration(lines):
    """The last request that registers 100 KiB, and the last command that made a key for such."""
    def fields(pattern):
        line = [line for line in lines if re.search(pattern, line)][-1]
        return dict(re.findall(r"(\S+)=(\S+)", line.partition(" ->")[0]))

    return (fields(r"^wqe (umr .* mkc\.len|fmr .* fmr\.reg_len)=0x19000 ")
            | fields(r"^(create_mkey .*\.free=0x1 .*_size=0x104 |sw2hw_mpt .* fast_reg=0x1 )"))


@on_ethernet
def test_we_register_fast_as_linuxs_nvme_host_does(linux, build, tmp_path):
    linux["nvme"].output()
    assert any(line.startswith("wqe send_inval ") for line in commands(linux, 1))
    subprocess.run([build / "test/compare/scenario-rdmadev", "--gtest_filter=*.FastRegistration",
                    "--dev", f"emu_{linux.family},ip=192.0.2.1/24,log={tmp_path}/log"], check=True)
    theirs = fast_registration(commands(linux, 0))
    ours = fast_registration((tmp_path / "log").read_text().splitlines())
    different = {name: (theirs.get(name), ours.get(name)) for name in theirs | ours
                 if theirs.get(name) != ours.get(name) and not OWN_NUMBERS.fullmatch(name)}
    assert different == FAST_REGISTRATION_DIFFERS[linux.family]
