"""What a device leaves behind when it is refused, closed or killed: files, links and interfaces."""

import json
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

OLD = b"an earlier run's data\n" * 1000


def open_device(build, spec, prefix=()):
    return subprocess.run([*prefix, build / "apps/info/rdmadev-info", "--dev", spec],
                          capture_output=True, text=True, timeout=60, check=False)


@pytest.mark.parametrize("mistake", ["colour=red", "ip=224.0.0.1", "link=ib,vlan=5", "stall=boot"])
def test_a_refused_device_leaves_its_files_alone(build, tmp_path, family, mistake):
    for name in ("capture", "log"):
        (tmp_path / name).write_bytes(OLD)
    run = open_device(build, f"{family},capture={tmp_path}/capture,log={tmp_path}/log,"
                             f"timeout_ms={50 if 'stall' in mistake else 10000},{mistake}")
    assert run.returncode == 1
    assert (tmp_path / "capture").read_bytes() == (tmp_path / "log").read_bytes() == OLD


def test_a_refused_device_makes_no_file_but_the_log_of_its_bring_up(build, tmp_path):
    keys = f"emu_mlx5,capture={tmp_path}/capture,log={tmp_path}/log"
    assert open_device(build, keys + ",colour=red").returncode == 1
    assert not list(tmp_path.iterdir())
    assert open_device(build, keys + ",fail=init_hca").returncode == 1
    assert [file.name for file in tmp_path.iterdir()] == ["log"]
    assert "init_hca" in (tmp_path / "log").read_text()


def test_an_accepted_device_replaces_its_files_whole(build, tmp_path, family):
    for name in ("old.pcapng", "old.log"):
        (tmp_path / name).write_bytes(OLD)
    for name in ("old", "new"):
        spec = f"{family},capture={tmp_path}/{name}.pcapng,log={tmp_path}/{name}.log"
        assert open_device(build, spec).returncode == 0
    assert (tmp_path / "old.pcapng").read_bytes() == (tmp_path / "new.pcapng").read_bytes() != b""
    old, new = ((tmp_path / name).read_text() for name in ("old.log", "new.log"))
    assert "earlier run" not in old and old.split()[:2] == new.split()[:2] != []


def test_rdmadev_emu_keeps_the_first_cards_file_if_the_second_is_refused(build, tmp_path):
    (tmp_path / "capture").write_bytes(OLD)
    command = [build / "apps/emu/rdmadev-emu", "--dev", f"emu_mlx5,capture={tmp_path}/capture"]
    refused = subprocess.run([*command, "--dev", "emu_mlx4,colour=red", "--", "true"], check=False)
    assert refused.returncode == 125 and (tmp_path / "capture").read_bytes() == OLD
    subprocess.run([*command, "--", "true"], check=True)
    assert (tmp_path / "capture").read_bytes().startswith(b"\n\r\r\n")


@pytest.fixture
def start():
    """Starts a command, and returns once it has said "ready"."""
    processes = []

    def start_command(*command, **options):
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                   text=True, **options)
        processes.append(process)
        assert process.stdout.readline() == "ready\n"
        return process

    yield start_command
    for process in processes:
        process.kill()
        process.stdin.close()
        process.wait()


@pytest.fixture
def own(build, start):
    """Starts a process that has the device, and a forked child that stays when it is killed."""
    return lambda spec, prefix=(), **options: start(
        *prefix, sys.executable, Path(__file__).with_name("link_owner.py"),
        build / "librdmadev.so", spec, **options)


def kill(process):
    process.kill()
    process.wait()


@pytest.mark.plain_build
@pytest.mark.parametrize("link", [
    "fabric={folder},end=0",
    "port=[net_memif0,role=server,socket=rdmadev-test-{unique}]",
    "port=[net_memif0,role=server,socket={folder}/socket,socket-abstract=no]",
])
def test_a_forked_child_does_not_keep_a_link_busy(build, tmp_path, own, link):
    spec = "emu_mlx5," + link.format(folder=tmp_path, unique=uuid.uuid4().hex)
    owner = own(spec)
    assert "in use" in open_device(build, spec).stderr
    kill(owner)
    assert open_device(build, spec).returncode == 0


@pytest.mark.plain_build
def test_a_forked_child_does_not_hide_its_parents_death_from_the_peer(own):
    near, far = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with near, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        with far:
            kill(own(f"emu_mlx5,fd={far.fileno()}", pass_fds=[far.fileno()]))
        name = f"rdmadev-test-{uuid.uuid4().hex}"
        server.bind("\0" + name)
        server.listen()
        kill(own(f"emu_mlx5,port=[net_memif0,role=client,socket={name}]"))
        with server.accept()[0] as memif:
            assert near.recv(1, socket.MSG_DONTWAIT) == memif.recv(1, socket.MSG_DONTWAIT) == b""


class Namespace:
    """A network namespace of the test's own."""

    def __init__(self, holder):
        self.prefix = ["nsenter", f"--target={holder.pid}", "--user", "--net",
                       "--preserve-credentials"]

    def ip(self, words):
        return subprocess.check_output([*self.prefix, "ip", *words.split()], text=True)

    def links(self):
        return {link["ifname"]: link for link in json.loads(self.ip("-json -details link"))}


@pytest.fixture
def namespace(start):
    return Namespace(start("unshare", "--map-root-user", "--net", "sh", "-c", "echo ready; cat"))


@pytest.mark.plain_build
@pytest.mark.parametrize("before", [0, 1])
def test_af_packet_is_promiscuous_only_while_its_owner_lives(build, own, namespace, before):
    namespace.ip("link add near type veth peer far")
    namespace.ip(f"link set near up promisc {'on' if before else 'off'}")
    spec = "emu_mlx5,port=[net_af_packet0,iface=near]"
    assert open_device(build, spec, namespace.prefix).returncode == 0
    assert namespace.links()["near"]["promiscuity"] == before
    owner = own(spec, namespace.prefix)
    assert namespace.links()["near"]["promiscuity"] == before + 1
    kill(owner)
    assert namespace.links()["near"]["promiscuity"] == before


@pytest.mark.plain_build
def test_a_tap_is_left_as_it_was_found(own, namespace):
    namespace.ip("tuntap add kept mode tap multi_queue")
    for name in ("kept", "made"):
        owner = own(f"emu_mlx5,port=[net_tap0,iface={name}]", namespace.prefix)
        assert namespace.links()[name]["linkinfo"]["info_data"]["numqueues"] == 1
        kill(owner)
    links = namespace.links()
    queues = links["kept"]["linkinfo"]["info_data"]
    assert "made" not in links and links["kept"]["promiscuity"] == 0
    assert queues["numqueues"] == queues["numdisabled"] == 0


def test_a_busy_target_outlives_memif_hosts_that_leave_or_are_killed(build):
    program = build / "apps/nvmf/rdmadev-nvmf"
    nqn, host_nqn = "nqn.2026-01.com.example:disk", "nqn.2026-01.com.example:host"
    name = f"rdmadev-test-{uuid.uuid4().hex}"

    def device(host, role):
        return (f"--dev=emu_mlx5,ip=192.0.2.{host}/24,"
                f"port=[net_memif0,role={role},socket={name}]")

    def bench(host, *words):
        return [program, "bench", device(host, "client"), "--peer=192.0.2.1", "--nqn", nqn,
                "--host-nqn", host_nqn, "--rw=write", "--verify", *words]

    with subprocess.Popen([program, "--no-telemetry", "--", "serve", "--busy-poll", "--ram=1M",
                           "--nqn", nqn, "--allow-host", host_nqn, device(1, "server")],
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as target:
        try:
            assert any("listening" in line for line in target.stdout)
            with subprocess.Popen(bench(2, "--ios=1000000000")) as host:
                connected = any(host_nqn in line for line in target.stdout)
                host.kill()
            assert connected
            for number in (3, 4, 5):
                subprocess.run(bench(number, "--ios=64"), timeout=60, check=True)
            target.terminate()
            assert target.wait(60) == 0
        finally:
            target.kill()
