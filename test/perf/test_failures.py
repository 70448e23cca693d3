"""rdmadev-perf fails when it should, says why, and leaves nothing behind."""

import json
import os
import re
import select
import signal
import socket
import threading
import time
from pathlib import Path

import pytest

ENDLESS = "--iters 100000000000 --size 8"


@pytest.mark.parametrize("words, cause", [
    ("", "TEST is required"),
    ("write-speed", "write-speed"),
    ("write-bw --size 1025M", "--size"),
    ("write-bw --size 5G", "--size"),
    ("write-bw --size -1", "--size"),
    ("write-bw --size 8Q", "--size"),
    ("write-bw --iters 0", "--iters"),
    ("write-bw --iters -5", "--iters"),
    ("write-bw --qps 0", "--qps"),
    ("write-bw --mtu 1500", "--mtu"),
    ("write-bw --listen", "--dev"),
    ("write-bw --dev emu_mlx5 --listen --peer 127.0.0.1", "excludes"),
    ("write-bw --ud", "send-lat and send-bw"),
    ("write-bw --faults loss=0.1", "'loss'"),
    ("write-bw --faults drop=2", "drop"),
    ("write-bw --size 1G --qps 3 --verify", "2G"),
    ("write-bw --size 512M --qps 2 --lcores 3 --verify", "--lcores times --qps"),
    ("write-bw --dev emu_mlx5,colour=red", "colour"),
    ("write-bw --dev emu_mlx5,fail=CREATE_QP", "CREATE_QP"),
    ("write-bw -n 30 --dev emu_mlx5,fail=DESTROY_QP:0x1", "DESTROY_QP"),
    ("send-bw -n 30 --emu mlx5,fail=DESTROY_CQ:1", "DESTROY_CQ"),
    ("connect-rate -n 3 --emu mlx5,fail=DESTROY_QP:1", "DESTROY_QP"),
    ("write-bw --dev emu_mlx5,drop=1 --qp-timeout 8", "does not answer"),
    ("write-bw --dev emu_mlx5,drop=1 --qp-timeout 31 --timeout 1", "stalled"),
    ("write-bw --dev emu_mlx5,cable=loose --timeout 1", "still down"),
    ("send-bw --ud --size 5000", "one MTU"),
    ("send-bw --ud --srq xrc", "UD excludes XRC"),
    ("atomic-lat --size 16", "8 bytes"),
    ("tag-lat --dev emu_mlx5,issi=0", "tag matching"),
    ("wire-bw --dev emu_mlx5", "--listen"),
    ("wire-bw --via fabric", "--via memif"),
    ("write-bw --via cable", "--via"),
    ("write-bw --emu mlx9", "mlx9"),
    ("write-bw --all-sizes --size 8", "excludes"),
    ("write-bw --duration 1 --iters 8", "excludes"),
    ("write-bw --duration nan", "--duration"),
    ("write-bw --lcores 4 --iters 3", "--iters"),
    ("write-lat --bidir", "bandwidth tests"),
    ("wire-bw --lcores 2", "--lcores"),
    ("write-bw --dev emu_mlx5,drop=1 --qp-timeout 8 --lcores 2", "does not answer"),
    ("--no-such-option -- write-bw", "before --"),
])
def test_mistakes_are_named(perf, words, cause):
    assert cause in perf.run(words).error()


def test_a_failure_is_json_too_whatever_it_quotes(perf):
    finished = perf.run("write-bw --json --verify --dev", 'emu_"\\\udcff')
    result = json.loads(finished.stdout)
    assert finished.status == 1
    assert (result["errors"], result["verified"], result["p50_us"]) == (1, False, None)
    assert 'emu_"\\' in result["error"]


def test_both_ends_name_the_options_on_which_they_differ(perf):
    server, port = perf.listen("write-bw --size 64 --iters 10")
    client = perf.connect("read-bw --size 32 --iters 10 --verify", port)
    error = perf.finish(client).error()
    assert "--size is 32 here and 64 there" in error and "--verify is on here" in error
    assert "read-bw here and write-bw there" in error and "--iters" not in error
    assert "--size is 64 here and 32 there" in perf.finish(server).error()


def relay(listener, port, change):
    """Passes the control connection through, with each end's address changed."""
    near, _ = listener.accept()
    with near, socket.create_connection(("127.0.0.1", port)) as far:
        unfinished = {near: b"", far: b""}
        try:
            while sources := select.select([near, far], [], [], 60)[0]:
                if not (data := sources[0].recv(65536)):
                    return
                *lines, unfinished[sources[0]] = (unfinished[sources[0]] + data).split(b"\n")
                for line in lines:
                    if b"pattern_seed" in line:
                        line = json.dumps(change(json.loads(line))).encode()
                    (far if sources[0] is near else near).sendall(line + b"\n")
        except OSError:
            return


def other_seed(address):
    return address | {"pattern_seed": address["pattern_seed"] ^ 1 << 40}


def one_byte_on(address):
    return address | {"slots": address["slots"] + 1}


@pytest.mark.parametrize("test, change", [
    ("write-bw", one_byte_on), ("read-bw", one_byte_on), ("read-lat", one_byte_on),
    ("send-bw", other_seed), ("bind-bw", other_seed), ("send-lat", other_seed),
    ("write-lat", other_seed), ("tag-lat", other_seed), ("wire-bw", other_seed)])
def test_verification_catches_wrong_bytes(perf, test, change):
    words = f"{test} --size 100 --iters 50 --verify --json"
    server, port = perf.listen(words)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, args=(listener, port, change), daemon=True).start()
        client = perf.connect(words, listener.getsockname()[1])
        for end in (perf.finish(client), perf.finish(server)):
            assert "verification failed" in end.error()
            assert json.loads(end.stdout)["verified"] is False


def test_a_peer_that_is_something_else(perf):
    server, port = perf.listen("write-bw")
    with socket.create_connection(("127.0.0.1", port)) as peer:
        peer.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert "not this version of rdmadev-perf" in perf.finish(server).error()


def test_nobody_listens(perf):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        client = perf.connect("write-bw --timeout 1", unused.getsockname()[1])
        assert "start the other end with --listen" in perf.finish(client).error()


def await_traffic(client):
    assert "iterations" in client.stderr.readline(), "a long run shows its progress"


def child_of(process):
    for status in Path("/proc").glob("[0-9]*/status"):
        try:
            if f"PPid:\t{process.pid}\n" in status.read_text():
                return int(status.parent.name)
        except OSError:
            continue
    raise AssertionError("it has no child")


def await_end(pid):
    deadline = time.monotonic() + 60
    try:
        while "State:\tZ" not in Path(f"/proc/{pid}/status").read_text():
            assert time.monotonic() < deadline, "the other end lives on"
            time.sleep(0.01)
    except (FileNotFoundError, ProcessLookupError):
        pass


@pytest.mark.parametrize("test, how, cause", [("write-bw", signal.SIGKILL, "gone away"),
                                              ("wire-lat", signal.SIGSTOP, "see --timeout")])
def test_a_dead_or_stalled_server_is_an_error(perf, test, how, cause):
    client = perf.start(f"{test} {ENDLESS} --timeout 2")
    await_traffic(client)
    server = child_of(client)
    os.kill(server, how)
    assert cause in perf.finish(client).error()
    await_end(server)


def test_a_listener_notices_that_its_client_has_stalled(perf):
    server, port = perf.listen(f"write-bw {ENDLESS} --timeout 2")
    client = perf.connect(f"write-bw {ENDLESS}", port)
    await_traffic(client)
    client.send_signal(signal.SIGSTOP)
    assert "silent" in perf.finish(server).error()


def test_a_killed_pair_leaves_no_fabric(perf):
    client = perf.start(f"send-bw {ENDLESS}", start_new_session=True)
    await_traffic(client)
    maps = Path(f"/proc/{client.pid}/maps").read_text()
    folder = Path(re.search(r"/dev/shm/rdmadev-perf-\w+", maps)[0])
    assert folder.is_dir()
    os.killpg(client.pid, signal.SIGKILL)
    deadline = time.monotonic() + 60
    while folder.exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_killed_pair_leaves_no_process_socket_or_file(perf, tmp_path):
    folders = dict.fromkeys(["RUNTIME_DIRECTORY", "XDG_RUNTIME_DIR", "TMPDIR"], str(tmp_path))
    client = perf.start(f"send-bw {ENDLESS} --via memif", cwd=tmp_path, env=os.environ | folders)
    await_traffic(client)
    server = child_of(client)
    name = f"@rdmadev-{client.pid}-"
    assert name in Path("/proc/net/unix").read_text(), "its socket is abstract"
    client.kill()
    await_end(server)
    assert [path for path in tmp_path.rglob("*") if not path.is_dir()] == []
