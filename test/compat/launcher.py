"""Starts Debian's programs under rdmadev-run."""

import os
import socket
import subprocess
import time
import uuid
from pathlib import Path

PATIENCE = 60


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listens_on(port):
    tables = [path.read_text() for path in Path("/proc/net").glob("tcp*")]
    return any(fields[1].endswith(f":{port:04X}") and fields[3] == "0A"
               for table in tables for fields in map(str.split, table.splitlines()))


class Run:
    def __init__(self, words, log):
        self.log = log
        path = f"{os.environ['PATH']}:/usr/sbin"
        with log.open("w") as output:
            self.process = subprocess.Popen(
                words, cwd=log.parent, stdin=subprocess.DEVNULL, stdout=output,
                stderr=subprocess.STDOUT, env={**os.environ, "PATH": path})

    def text(self):
        return self.log.read_text(errors="replace")

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                # It may have done its part and ended since the last look.
                assert condition(), self.text()
                break
            time.sleep(0.01)
        return self

    def until_it_says(self, words):
        return self.until(lambda: words in self.text())

    def status(self):
        try:
            return self.process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"it did not end:\n{self.text()}") from None

    def output(self):
        """Of a program that must pass."""
        assert self.status() == 0, self.text()
        return self.text()


class Fabric:
    """A fabric of its own. Leaving the `with` block ends what still runs on it."""

    def __init__(self, build, folder, *options):
        self.launcher = [build / "apps/run/rdmadev-run", "--verbose", "--fabric", uuid.uuid4().hex,
                         *options]
        self.folder = folder
        self.runs = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for run in self.runs:
            run.process.kill()
            run.process.wait()

    def start(self, command, *options):
        words = command.split() if isinstance(command, str) else command
        log = self.folder / f"{len(self.runs)}.log"
        self.runs.append(Run([*self.launcher, *options, "--", *words], log))
        return self.runs[-1]

    def pair_by_socket(self, command, *options, port_flags=("-p", "-p")):
        """For programs that exchange their addresses over TCP. Gives both ends' output."""
        port = free_port()
        server = self.start(f"{command} {port_flags[0]} {port}", *options)
        server.until(lambda: listens_on(port))
        client = self.start(f"{command} {port_flags[1]} {port} 127.0.0.1", *options)
        return client.output(), server.output()

    def pair_by_cm(self, server_command, client_command):
        server = self.start(server_command).until_it_says("rdmadev: listening on port")
        return self.start(client_command).output(), server.output()
