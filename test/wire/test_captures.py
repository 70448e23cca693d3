"""tshark and Scapy judge captures of every kind of packet that the emulator sends."""

import os
import subprocess
import zlib
from pathlib import Path

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapReader

pytestmark = pytest.mark.plain_build

OVER_IP = ["ipv4", "ipv6", "vlan"]
NETWORKS = [*OVER_IP, "roce_v1", "ib", "ib_global"]
RC = {*range(0x15), 0x16, 0x17}
UC = {0x20 + operation for operation in range(0x0C)}
UD = {0x64, 0x65}
XRC = {0xA0 + operation for operation in RC}
CNP = {0x81}
FIELDS = {
    "faults": "_ws.expert.message",
    "protocols": "frame.protocols",
    "opcode": "infiniband.bth.opcode",
    "qp": "infiniband.bth.destqp",
    "psn": "infiniband.bth.psn",
    "pad": "infiniband.bth.padcnt",
    "length": "infiniband.reth.dmalen",
    "swap": "infiniband.atomiceth.swapdt",
    "compare": "infiniband.atomiceth.cmpdt",
    "original": "infiniband.atomicacketh.origremdt",
    "immediate": "infiniband.immdt",
    "syndrome": "infiniband.aeth.syndrome",
    "qkey": "infiniband.deth.q_key",
    "class": "infiniband.mad.mgmtclass",
    "vlan": "vlan.id",
}


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captures")
    program = Path(os.environ["RDMADEV_BUILD"]) / "test/emu/write_captures"
    subprocess.run([program, folder], check=True, timeout=60)
    return folder


@pytest.fixture(scope="module", params=NETWORKS)
def network(request):
    return request.param


@pytest.fixture(scope="module")
def packets(captures, network):
    # tshark guesses that each SEND holds RPC over RDMA, and calls a short one a malformed RPC.
    # RoCEv2 leaves the UDP checksum zero over IPv6 too.
    command = ["tshark", "-r", captures / f"{network}.pcapng", "--disable-protocol", "rpcordma",
               "-o", "ip.check_checksum:TRUE", "-o", "udp.ignore_ipv6_zero_checksum:TRUE",
               "-T", "fields", "-E", "occurrence=l"]
    for field in FIELDS.values():
        command += ["-e", field]
    lines = subprocess.run(command, check=True, capture_output=True, text=True, timeout=120).stdout
    return [dict(zip(FIELDS, line.split("\t"))) for line in lines.splitlines()]


def numbers(packets, field, opcodes=range(256)):
    return {int(p[field], 0) for p in packets if p[field] and int(p["opcode"]) in opcodes}


def test_tshark_finds_every_kind_and_no_fault(packets, network):
    expected = RC | UC | UD | XRC | (CNP if network in OVER_IP else set())
    assert numbers(packets, "opcode") == expected
    assert {p["faults"] for p in packets} == {""}
    layers = {"ipv4": "eth:ethertype:ip:udp", "ipv6": "eth:ethertype:ipv6:udp",
              "vlan": "eth:ethertype:vlan:ethertype:ip:udp",
              "roce_v1": "eth:ethertype"}.get(network, "erf")
    assert all(p["protocols"].startswith(f"{layers}:infiniband") for p in packets)
    assert numbers(packets, "vlan") == ({5} if network == "vlan" else set())


# Wireshark 4.0 knows XRC packets only as far as their BTH.
def test_tshark_reads_what_was_meant(packets, network):
    assert {0xFFFFFD, 0xFFFFFF, 0} <= numbers(packets, "psn")
    assert numbers(packets, "pad") == {0, 2, 3}
    assert numbers(packets, "length") == {0, 8, 61, 1024, 2050}
    assert numbers(packets, "swap", {0x13}) == {0x1111}
    assert numbers(packets, "compare", {0x13}) == {0x2222}
    assert numbers(packets, "original") == {2**64 - 1}
    assert {p["immediate"] for p in packets} == {"", "01020304"}
    # An ACK, an RNR NAK with its timer, and the four NAKs.
    assert numbers(packets, "syndrome") == {0x1F, 0x2C, 0x60, 0x61, 0x62, 0x63}
    assert numbers(packets, "qkey") - {0} == {0x1234, 0x80010000}
    assert numbers(packets, "class") == ({3, 0x81} if network.startswith("ib") else {3})


def frames(path):
    with path.open("rb") as file:
        found = [frame for frame, _ in RawPcapReader(file)]
    assert len(found) > 150
    return found


@pytest.mark.parametrize("name", ["ipv4", "vlan"])
def test_scapy_computes_the_same_icrc_and_checksum(captures, name):
    for frame in frames(captures / f"{name}.pcapng"):
        packet = Ether(frame)
        packet[BTH].icrc = None
        packet[IP].chksum = None
        assert bytes(packet) == frame


# Scapy has no ICRC for these, so the variant fields are listed here, by offset and mask.
GRH = {8: 0x0F, 9: 0xFF, 10: 0xFF, 11: 0xFF, 15: 0xFF, **dict.fromkeys(range(8), 0xFF)}


@pytest.mark.parametrize("name", ["ipv6", "roce_v1", "ib", "ib_global"])
def test_zlib_computes_the_same_icrc(captures, name):
    for frame in frames(captures / f"{name}.pcapng"):
        if name == "ipv6":
            packet, variant = bytearray(frame[6:]), {**GRH, 54: 0xFF, 55: 0xFF, 60: 0xFF}
        elif name == "roce_v1":
            packet, variant = bytearray(frame[6:]), {**GRH, 52: 0xFF}
        else:
            packet = bytearray(frame[16:-2])
            variant = {**GRH, 52: 0xFF} if packet[1] & 3 == 3 else {0: 0xF0, 12: 0xFF}
        for offset, mask in variant.items():
            packet[offset] |= mask
        assert zlib.crc32(packet[:-4]).to_bytes(4, "little") == packet[-4:]
