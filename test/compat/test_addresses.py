"""A fabric's addresses serve for sockets as well as for the connection manager."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from launcher import Fabric

pytestmark = pytest.mark.plain_build

SHOW_ADDRESSES = ["hostname", "--all-ip-addresses"]


class IsolatedFabric(Fabric):
    """In a network namespace that has only `lo`, so that nothing can reach another host."""

    def __enter__(self):
        self.holder = subprocess.Popen(
            ["unshare", "--map-root-user", "--net", "sh", "-c", "ip link set lo up && echo && cat"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.holder.stdout.readline(), "no network namespace could be made"
        self.inside = ["nsenter", f"--target={self.holder.pid}", "--user", "--net",
                       "--preserve-credentials"]
        self.launcher = [*self.inside, *self.launcher]
        return self

    def __exit__(self, *_):
        super().__exit__()
        self.holder.communicate()

    def start_server(self, command):
        def listens():
            return any(" 0A " in table.read_text()
                       for table in Path(f"/proc/{self.holder.pid}/net").glob("tcp*"))
        return self.start(command).until(listens)

    def last_line(self, command, *options):
        lines = self.start(command, *options).output().splitlines()
        return [line.strip() for line in lines if not line.startswith("rdmadev-run:")][-1]


@pytest.fixture
def fabric(build, tmp_path):
    with IsolatedFabric(build, tmp_path) as made:
        yield made


@pytest.mark.parametrize("endpoint", ["verbs -e msg", "verbs;ofi_rxm -e rdm"])
def test_libfabric_finds_the_device_by_its_interface(fabric, endpoint):
    command = f"fi_pingpong -c -I 20 -S 65536 -p {endpoint}"
    server = fabric.start_server(command)
    for side in fabric.start(f"{command} 192.0.2.1"), server:
        side.until(lambda: re.search(r"^64k +20 +=20 ", side.text(), re.MULTILINE))
        # rxm's last exchange has a race of its own. If it is preempted between reading its CQ and
        # its connection events, it closes at the peer's disconnect with completions still unread.
        if "rxm" not in endpoint:
            assert side.status() == 0, side.text()


def test_each_process_of_a_run_is_shown_its_own_address(fabric):
    program = """if True:
        import ctypes, os, subprocess, sys
        import pyverbs.device
        def say(*words):  # in one write, since the library's lines go to the same file
            os.write(1, (" ".join(map(str, words)) + "\\n").encode())
        class Entry(ctypes.Structure):
            pass
        Entry._fields_ = [("next", ctypes.POINTER(Entry)), ("name", ctypes.c_char_p),
                          ("flags", ctypes.c_uint), ("address", ctypes.POINTER(ctypes.c_ubyte))]
        entry = ctypes.POINTER(Entry)()
        assert ctypes.CDLL(None).getifaddrs(ctypes.byref(entry)) == 0
        while entry[0].next:
            entry = entry[0].next
        say("shown", entry[0].name.decode(), *entry[0].address[4:8])
        if len(sys.argv) > 1:
            subprocess.run([sys.executable, "-c", sys.argv[1]], check=True)
        context = pyverbs.device.Context(name="rdmadev0")
        say("has", *(context.query_gid(1, index).gid[-9:]
                     for index in range(context.query_port(1).gid_tbl_len)))
    """
    text = fabric.start(["/usr/bin/python3", "-c", program, program]).output()
    assert re.findall(r"shown rdmafabric 192 0 2 (\d)", text) == ["1", "2"]
    assert re.findall(r"has .*c000:020(\d)", text) == ["2", "1"]


def test_socket_calls_take_and_give_the_fabrics_addresses(fabric):
    program = """if True:
        from socket import *
        for family, prefix in (AF_INET, ""), (AF_INET6, "::ffff:"):
            own, other, host = prefix + "192.0.2.7", prefix + "192.0.2.9", prefix + "127.0.0.1"
            for bound, called, caller in (other, other, own), ("", other, own), ("", host, host):
                listener = socket(family)
                listener.bind((bound, 0))
                listener.listen()
                client = socket(family)
                client.connect((called, listener.getsockname()[1]))
                served, peer = listener.accept()
                assert peer[0] == served.getpeername()[0] == client.getsockname()[0] == caller
                assert served.getsockname()[0] == client.getpeername()[0] == called
            receiver, sender = socket(family, SOCK_DGRAM), socket(family, SOCK_DGRAM)
            receiver.bind((other, 0))
            sender.sendto(b"1", receiver.getsockname())
            data, peer = receiver.recvfrom(9)
            assert (data, peer[0]) == (b"1", own)
            receiver.sendmsg([b"2"], [], 0, peer)
            assert sender.recvmsg(9)[::3] == (b"2", receiver.getsockname())
        print("right")
    """
    assert fabric.last_line([sys.executable, "-c", program], "--address", "192.0.2.7") == "right"


def test_a_datagram_socket_on_the_wildcard_address_answers_and_stays_unbound(fabric):
    program = """if True:
        from socket import *
        setdefaulttimeout(20)
        for family, own in (AF_INET, "192.0.2.7"), (AF_INET6, "::ffff:192.0.2.7"):
            server, client, unbound = (socket(family, SOCK_DGRAM) for _ in range(3))
            server.bind(("", 0))
            client.connect((own, server.getsockname()[1]))
            client.send(b"?")
            peer = server.recvfrom(9)[1]
            server.sendto(b"1", peer)
            server.sendmsg([b"2"], [], 0, peer)
            assert client.recv(9) + client.recv(9) == b"12"
            unbound.sendto(b"?", client.getpeername())
            assert server.recvfrom(9)[1][0] == own
            assert unbound.getsockname()[0] == server.getsockname()[0]
        print("right")
    """
    assert fabric.last_line([sys.executable, "-c", program], "--address", "192.0.2.7") == "right"


def test_a_script_is_shown_the_address_of_its_run(fabric):
    assert fabric.last_line(SHOW_ADDRESSES, "--address", "192.0.2.7") == "192.0.2.7"


@pytest.mark.parametrize("options", ["--dev 0000:3b:00.0", "--dev emu_mlx5,port=net_null0",
                                     "--link ib --fabric ./inner",
                                     "--dev emu_mlx5,ip=10.0.0.1/8 --fabric ./inner"])
def test_a_device_with_no_address_of_a_fabric_adds_none(build, fabric, options):
    inner_run = [build / "apps/run/rdmadev-run", *options.split(), "--", *SHOW_ADDRESSES]
    assert fabric.last_line(inner_run) == ""


def test_the_fabric_wins_on_a_host_that_is_on_its_network(fabric):
    subprocess.run([*fabric.inside, *"ip address add 192.0.2.2/24 dev lo".split()], check=True)
    command = "fi_pingpong -c -I 20 -S 65536 -p verbs -e msg"
    fabric.start_server(command)
    assert "=20 " in fabric.start(f"{command} 192.0.2.1").output()


def test_a_program_with_address_sanitizer_starts(fabric, tmp_path):
    subprocess.run(["gcc", "-fsanitize=address", "-xc", "-", "-o", tmp_path / "checked"], text=True,
                   check=True, input="""#include <ifaddrs.h>
        #include <stdio.h>
        int main(void) {
          struct ifaddrs *list, *last;
          getifaddrs(&list);
          for (last = list; last->ifa_next; last = last->ifa_next) {}
          puts(last->ifa_name);
          freeifaddrs(list);
        }""")
    assert fabric.last_line("./checked") == "rdmafabric"
    assert fabric.last_line("env ASAN_OPTIONS=halt_on_error=1 ./checked") == "rdmafabric"
