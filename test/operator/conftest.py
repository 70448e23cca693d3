"""Runs rdmadev-testpmd in the test's folder, and makes sure that no test leaves it running."""

import os
import re
import subprocess
from dataclasses import dataclass

import pytest


@dataclass
class Transcript:
    status: int
    stdout: str
    stderr: str

    def output(self):
        assert self.status == 0, f"status {self.status}\n{self.stdout}\n{self.stderr}"
        return self.stdout

    def error(self):
        assert self.status in (1, 2), f"status {self.status}\n{self.stdout}\n{self.stderr}"
        return self.stderr

    def counters(self, owner, turn=-1):
        """What `show xstats` printed for "device 0" or "qp1"."""
        block = re.findall(rf"^Counters of {owner}\n((?:  .*\n)*)", self.output(), re.M)[turn]
        return {name: int(value) for name, value in re.findall(r"(\w+): (\d+)", block)}


class Pmd:
    def __init__(self, program, folder, runtime):
        self.program = program
        self.folder = folder
        # DPDK keeps its telemetry socket there.
        self.environment = {**os.environ, "RUNTIME_DIRECTORY": str(runtime)}
        self.processes = []

    def start(self, *words, stdin=subprocess.DEVNULL):
        self.processes.append(subprocess.Popen(
            [self.program, *words], cwd=self.folder, env=self.environment, text=True,
            errors="replace", stdin=stdin, stdout=subprocess.PIPE,
            stderr=subprocess.PIPE))
        return self.processes[-1]

    @staticmethod
    def finish(process):
        stdout, stderr = process.communicate(timeout=120)
        return Transcript(process.returncode, stdout, stderr)

    def start_script(self, script, *words):
        """A text may have its commands on one line, with "; " between them."""
        if isinstance(script, str):
            script = script.replace("; ", "\n").encode()
        (self.folder / "script").write_bytes(script)
        return self.start(*words, "--cmdline-file", "script")

    def run(self, script, *words):
        return self.finish(self.start_script(script, *words))

    @staticmethod
    def await_line(process, start):
        for line in process.stdout:
            if line.startswith(start):
                return line
        raise AssertionError(f"it ended before '{start}': {process.stderr.read()}")

    @staticmethod
    def connected(first="", second=""):
        """A script's beginning: qp0 with mr0 on device 0, and qp1 with mr1 on device 1."""
        return (f"create pd 0; create pd 1; create cq 0; create cq 1; create mr pd0 64 {first}; "
                f"create mr pd1 64 {second}; create qp rc pd0 cq0; create qp rc pd1 cq1; "
                "connect qp0 qp1; ")


@pytest.fixture
def pmd(build, tmp_path, tmp_path_factory):
    runner = Pmd(build / "apps/testpmd/rdmadev-testpmd", tmp_path, tmp_path_factory.mktemp("run"))
    yield runner
    for process in runner.processes:
        process.kill()
        process.wait()


@pytest.fixture(params=["emu_mlx5", "emu_mlx4", "emu_qedr"])
def family(request):
    return request.param
