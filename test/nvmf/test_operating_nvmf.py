"""An operator's day with rdmadev-nvmf: two devices, reloads, the log and telemetry."""

import json
import os
import re
import signal
import socket
import subprocess
import time

import pytest

NQN = "nqn.2026-01.com.example:disk"
HOST, OTHER_HOST = "nqn.2026-01.com.example:host", 'nqn.2026-01.com.example:o\\' + 190 * "r"
CONFIG = (f"[subsystem]\nnqn = {NQN}\ncontroller_ids = 100-199\nallow_host = {HOST}\n"
          "[namespace]\nfile = disk\n")
TIME = r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z "


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


class Target:
    """It is 192.0.2.1 and 192.0.2.2 on a fabric."""

    def __init__(self, build, folder):
        self.program = build / "apps/nvmf/rdmadev-nvmf"
        self.folder = folder
        self.log = folder / "log"
        self.seen = 0
        self.processes = []
        (folder / "fabric").mkdir(mode=0o700)
        (folder / "nvmf.ini").write_text(CONFIG)
        for name in ("disk", "second"):
            (folder / name).write_bytes(bytes(1 << 20))

    def start(self, *words, **options):
        self.processes.append(subprocess.Popen([self.program, *words], cwd=self.folder, text=True,
                                               **options))
        return self.processes[-1]

    def serve(self, *words, keys=""):
        with self.log.open("w") as log:
            self.start("serve", "--config=nvmf.ini", self.device(1) + keys, self.device(2), *words,
                       stdout=log, env={**os.environ, "RUNTIME_DIRECTORY": str(self.folder)})
        self.says("^listening on 192.0.2.1, .*192.0.2.2, ")

    @staticmethod
    def device(member):
        return f"--dev=emu_mlx5,fabric=fabric,end={member - 1},ip=192.0.2.{member}/24"

    def bench(self, member, *words, peer=1, host=HOST, nqn=NQN):
        return self.start("bench", self.device(member), f"--peer=192.0.2.{peer}", "--nqn", nqn,
                          "--host-nqn", host, "--depth=2", *words, stderr=subprocess.PIPE)

    def says(self, pattern):
        """Waits for a line after those that earlier calls have matched."""
        def find():
            assert self.processes[0].poll() is None
            return re.compile(pattern, re.MULTILINE).search(self.log.read_text(), self.seen)
        self.seen = wait_for(find).end()

    def reload(self, config):
        (self.folder / "nvmf.ini").write_text(config)
        self.processes[0].send_signal(signal.SIGHUP)

    def ask(self, command):
        path, = self.folder.glob("dpdk/*/dpdk_telemetry.*")
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
            connection.connect(str(path))
            limit = json.loads(connection.recv(1024))["max_output_len"]
            connection.send(command.encode())
            return json.loads(connection.recv(limit))[command.partition(",")[0]]

    def listed(self, kind):
        return [self.ask(f"/nvmf/{kind},{number}") for number in self.ask(f"/nvmf/{kind}_list")]

    def stop(self):
        self.processes[0].terminate()
        assert self.processes[0].wait(60) == 0


@pytest.fixture
def target(build, tmp_path):
    made = Target(build, tmp_path)
    yield made
    for process in made.processes:
        process.kill()
        process.communicate()


def error_of(host):
    error = host.communicate(timeout=120)[1]
    assert (host.returncode != 0) == bool(error)
    return error


def test_reloads_leave_a_busy_host_alone(target):
    target.serve()
    busy = target.bench(3, "--rw=randrw", "--verify", "--duration=1000")
    target.says(f"{TIME}{NQN} controller 100: {HOST} at 192.0.2.3 has connected")
    wait_for(lambda: target.listed("namespace")[0]["write_commands"] > 0)

    more = CONFIG.replace("[namespace]", f"allow_host = {OTHER_HOST}\n[namespace]")
    more += "[namespace]\nfile = second\n"
    target.reload(more + "colour = red\n")
    target.says(TIME + "cannot reload.*nvmf.ini:10: .*'colour'")
    target.reload(more)
    target.says(f"added {NQN} namespace 2: .*second")
    target.says("reloaded nvmf.ini")
    listing = subprocess.check_output([target.program, "serve", "--check", "--config=nvmf.ini"],
                                      cwd=target.folder, text=True)
    assert listing.count("being served") == 2

    other = target.bench(4, "--nsid=2", "--duration=1000", peer=2, host=OTHER_HOST)
    wait_for(lambda: target.listed("namespace")[1]["read_commands"] > 0)
    first, second = target.listed("controller")
    assert (first["host"], first["device"], first["io_queues"]) == (HOST, 1, 1)
    assert second["host"] + second["host_2"] == OTHER_HOST
    assert (second["controller_id"], second["host_address"], second["address"]) == (
        101, "192.0.2.4", "192.0.2.2")
    assert target.ask("/nvmf/controller_list,1") == [2]
    assert "error" in target.ask("/nvmf/controller,3")

    target.reload(CONFIG)
    target.says("at 192.0.2.4 is gone: it is no longer an allowed host")
    assert error_of(other)
    wait_for(lambda: f"closed {NQN} namespace 2" in target.log.read_text())
    space, = target.listed("namespace")
    wait_for(lambda: target.listed("namespace")[0]["write_commands"] > space["write_commands"])
    assert busy.poll() is None and target.listed("controller") == [first]
    assert space["read_errors"] == space["write_errors"] == 0
    target.stop()


def test_the_log_and_telemetry_tell_what_went_wrong(target):
    target.serve()
    assert error_of(target.bench(3, host="nqn.stranger"))
    target.says(f'{TIME}refused queue 0 of "nqn.stranger" at 192.0.2.3 .*not an allowed host')
    assert error_of(target.bench(4, nqn="nqn.absent"))
    target.says(TIME + 'refused .* at 192.0.2.4 for "nqn.absent": there is no such subsystem')

    assert not error_of(target.bench(5, "--rw=write", "--ios=10"))
    os.truncate(target.folder / "disk", 0)
    assert "300 I/Os failed" in error_of(target.bench(6, "--ios=300"))
    target.says(f"{TIME}{NQN} namespace 1: cannot read .*disk for {HOST} at 192.0.2.6: .*cut short")
    wait_for(lambda: target.ask("/nvmf/controller_list") == [])
    wait_for(lambda: target.ask("/rdmadev/xstats,0")["nvmf_commands_in_flight"] == 0)
    space, = target.listed("namespace")
    assert (space["read_commands"], space["read_errors"], space["read_bytes"]) == (300, 300, 0)
    assert (space["write_commands"], space["write_bytes"]) == (10, 40960)
    assert 0 < space["write_p50_ns"] <= space["write_p99_ns"] <= 2 * space["write_total_ns"]
    target.stop()
    log = target.log.read_text()
    left_out = re.findall(r"left out (\d+) more lines about failed disks", log)
    assert log.count("cut short") + sum(map(int, left_out)) == 300


@pytest.mark.parametrize("words, answers", [([], 8), (["--tos=104"], 26)])
def test_the_type_of_service(target, words, answers):
    target.serve(*words, keys=",capture=packets")
    assert not error_of(target.bench(3, "--ios=4", "--tos=32"))
    target.stop()
    marks = subprocess.check_output(
        ["tshark", "-r", target.folder / "packets", "-Y", "infiniband.bth.destqp > 1", "-T",
         "fields", "-e", "ip.src", "-e", "ip.dsfield.dscp"], text=True, stderr=subprocess.DEVNULL)
    assert set(marks.splitlines()) == {f"192.0.2.1\t{answers}", "192.0.2.3\t8"}
