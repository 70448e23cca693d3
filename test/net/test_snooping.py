"""Scapy, tshark and Linux's bridge judge the port's MLD reports, and its answers to queries."""

import shlex
import socket
import subprocess

import pytest
from scapy.layers.inet6 import (ICMPv6EchoReply, ICMPv6EchoRequest, ICMPv6MLQuery, ICMPv6MLQuery2,
                                ICMPv6MLReport, ICMPv6MLReport2, IPv6, IPv6ExtHdrHopByHop,
                                RouterAlert)
from scapy.layers.l2 import Dot1Q, Ether
from scapy.utils import wrpcap

FAMILIES = ["emu_mlx5", "emu_mlx4", "emu_qedr"]
MAC = "02:00:00:00:00:07"
KEYS = f"mac={MAC},ip=2001:db8::1:2345/64"
GROUP = "ff02::1:ff01:2345"
IS_EXCLUDE, TO_EXCLUDE = 2, 4
START = "send mad 0 0 data hello\n"  # a MAD starts the IP host
STAY = "sleep 100000\n"


class Switch:
    """The far end of a port's cable."""

    def __init__(self, cable):
        self.cable = cable
        self.heard = []

    def send(self, mac, packet):
        self.cable.send(bytes(Ether(src="02:00:00:00:00:09", dst=mac) / Dot1Q(vlan=5) / packet))

    def ask(self, query, to="ff02::1", mac="33:33:00:00:00:01", **header):
        self.send(mac, IPv6(**{"src": "fe80::9", "dst": to, "hlim": 1} | header)
                  / IPv6ExtHdrHopByHop(options=[RouterAlert(value=0)]) / query)

    def until(self, wanted):
        while True:
            frame = self.cable.recv(2000)
            assert frame, "the port has gone"
            self.heard.append(Ether(frame))
            if wanted(self.heard[-1]):
                return self.heard[-1]

    def report(self, kind):
        return self.until(lambda frame: records(frame) == [(kind, GROUP)])


def records(frame):
    return ICMPv6MLReport2 in frame and [(record.rtype, record.dst)
                                         for record in frame[ICMPv6MLReport2].records]


def scripted_port(build, folder, script):
    """The command for rdmadev-testpmd, up to its device."""
    (folder / "script").write_text(START + script)
    return [build / "apps/testpmd/rdmadev-testpmd", "--cmdline-file", folder / "script", "--dev"]


@pytest.fixture(params=FAMILIES)
def switch(build, tmp_path, request):
    near, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
    near.settimeout(60)
    with near, far, subprocess.Popen(
            [*scripted_port(build, tmp_path, STAY),
             f"{request.param},{KEYS},vlan=5,fd={far.fileno()}"], pass_fds=[far.fileno()]) as port:
        far.close()
        yield Switch(near)
        port.kill()


def test_it_joins_its_group_and_answers_each_kind_of_query(switch, tmp_path):
    switch.report(TO_EXCLUDE)
    switch.ask(ICMPv6MLQuery2(mrd=10))
    switch.report(IS_EXCLUDE)
    switch.ask(ICMPv6MLQuery2(mrd=10, mladdr=GROUP), GROUP, "33:33:ff:01:23:45")
    switch.report(IS_EXCLUDE)

    # What did not come from the link is not answered. The second ping follows any answer.
    switch.ask(ICMPv6MLQuery(mrd=0), hlim=2)
    switch.ask(ICMPv6MLQuery(mrd=0), src="2001:db8::9")
    for _ in range(2):
        switch.send(MAC, IPv6(src="2001:db8::9", dst="2001:db8::1:2345") / ICMPv6EchoRequest())
        switch.until(lambda frame: ICMPv6EchoReply in frame)
    assert not any(ICMPv6MLReport in frame for frame in switch.heard)

    switch.ask(ICMPv6MLQuery(mrd=10))
    assert switch.until(lambda frame: ICMPv6MLReport in frame)[ICMPv6MLReport].mladdr == GROUP

    wrpcap(str(tmp_path / "heard"), switch.heard)
    fields = ["icmpv6.type", "eth.dst", "ipv6.dst", "vlan.id", "ipv6.src", "ipv6.hlim",
              "ipv6.opt.router_alert", "icmpv6.checksum.status", "_ws.expert"]
    lines = subprocess.check_output(
        ["tshark", "-r", tmp_path / "heard", "-Y", "icmpv6.type in {131, 143}", "-T", "fields",
         *(f"-e{field}" for field in fields)], text=True, stderr=subprocess.DEVNULL)
    common = ("5", "fe80::ff:fe00:7", "1", "0", "1")
    assert {tuple(line.split()) for line in lines.splitlines()} == {
        ("143", "33:33:00:00:00:16", "ff02::16", *common),
        ("131", "33:33:ff:01:23:45", GROUP, *common)}


def test_it_reports_again_when_its_link_returns(build, tmp_path):
    # The first reports end after two seconds.
    script = "sleep 2500\nset link 0 down\nsleep 100\ncapture 0 later\nset link 0 up\nsleep 500\n"
    subprocess.run([*scripted_port(build, tmp_path, script), f"emu_mlx5,cable=pair,{KEYS}",
                    "--dev", "emu_mlx5,cable=pair,ip=2001:db8::2/64"],
                   cwd=tmp_path, stdin=subprocess.DEVNULL, check=True, timeout=120)
    assert GROUP in subprocess.check_output(
        ["tshark", "-r", tmp_path / "later", "-T", "fields", "-eicmpv6.mldr.mar.multicast_address"],
        text=True, stderr=subprocess.DEVNULL).split()


@pytest.mark.parametrize("version", [1, 2])
def test_a_snooping_bridge_passes_solicitations_to_it(build, tmp_path, version):
    """The bridge floods no multicast to the port, and forgets a group until a query is answered."""
    port = shlex.join(map(str, scripted_port(build, tmp_path, STAY)))
    script = f"""
        PATH=$PATH:/usr/sbin
        echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
        ip link add switch up type bridge mcast_snooping 1 mcast_mld_version {version} \\
            mcast_query_interval 100 mcast_query_response_interval 20 \\
            mcast_startup_query_interval 20
        ip link set switch type bridge mcast_querier 1
        ip link add host up type veth peer uplink
        ip address add 2001:db8::9/64 dev host
        ip tuntap add port mode tap multi_queue
        echo 1 >/proc/sys/net/ipv6/conf/port/disable_ipv6
        ip link set uplink master switch up
        ip link set port master switch up
        bridge link set dev port mcast_flood off
        {port} 'emu_mlx5,port=[net_tap0,iface=port],{KEYS}' &
        is_member() {{ bridge mdb show | grep -q 'port port grp {GROUP}'; }}
        until is_member; do kill -0 $!; sleep 0.05; done
        # Once the port's own three reports are over, only an answer brings the entry back.
        sleep 2.2
        bridge mdb del dev switch port port grp {GROUP}
        until is_member; do kill -0 $!; sleep 0.05; done
        until ping -c 1 -W 1 -I host 2001:db8::1:2345; do kill -0 $!; sleep 0.05; done"""
    run = subprocess.run(["timeout", "-s", "KILL", "100", "unshare", "--map-root-user", "--net",
                          "--pid", "--kill-child", "sh", "-ec", script], stdin=subprocess.DEVNULL,
                         capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
