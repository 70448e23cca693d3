"""Starts rdmadev-perf, and makes sure that no test leaves it running."""

import json
import os
import re
import subprocess
import uuid
from dataclasses import dataclass

import pytest


@dataclass
class Finished:
    status: int
    stdout: str
    stderr: str

    def result(self):
        assert self.status == 0, self.stderr
        return json.loads(self.stdout)

    def error(self):
        assert self.status in (1, 2), f"status {self.status}\n{self.stdout}\n{self.stderr}"
        return self.stderr


class Perf:
    def __init__(self, program):
        self.program = program
        self.processes = []
        self.memif = f"socket=rdmadev-test-{uuid.uuid4().hex},bsize=8192"

    def start(self, words, *more, cpus=None, **options):
        """`words` is split at spaces."""
        process = subprocess.Popen(
            [self.program, *words.split(), *map(str, more)], text=True, errors="replace",
            stdout=subprocess.PIPE, stderr=subprocess.PIPE,
            preexec_fn=cpus and (lambda: os.sched_setaffinity(0, cpus)), **options)
        self.processes.append(process)
        return process

    @staticmethod
    def finish(process):
        stdout, stderr = process.communicate(timeout=90)
        return Finished(process.returncode, stdout, stderr)

    def run(self, words, *more, **options):
        return self.finish(self.start(words, *more, **options))

    def device(self, role):
        host = 1 if role == "server" else 2
        return f"emu_mlx5,ip=192.0.2.{host}/24,port=[net_memif0,role={role},{self.memif}]"

    def listen(self, words, **options):
        """The process, and its TCP port."""
        process = self.start(words, "--dev", self.device("server"), "--listen",
                             "--bind", "127.0.0.1", "--port", 0, **options)
        return process, int(re.search(r"port (\d+)", process.stderr.readline())[1])

    def connect(self, words, port, **options):
        return self.start(words, "--dev", self.device("client"), "--peer", "127.0.0.1",
                          "--port", port, **options)


@pytest.fixture
def perf(build):
    started = Perf(build / "apps/perf/rdmadev-perf")
    yield started
    for process in started.processes:
        process.kill()
        process.communicate()
