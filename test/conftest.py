"""Fixtures for the tests that drive programs."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.setdefault("RDMADEV_BUILD", str(REPOSITORY / "build"))).resolve()
os.environ.setdefault("RDMADEV_FIRMWARE", str(BUILD / "firmware"))


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    def output(self):
        """The standard output of a command that must have passed."""
        assert self.status == 0, f"status {self.status}\n{self.stdout}\n{self.stderr}"
        return self.stdout


@dataclass
class GuestRun(Outcome):
    kernel_log: str  # as `dmesg -r` prints it
    folder: Path  # the guest's working folder, which it can write to

    def __getitem__(self, step):
        files = self.folder / "steps" / str(step)
        status = files / "status"
        assert status.exists(), f"the guest did not finish '{step}':\n{self.stderr}"
        return Outcome(int(status.read_text()),
                       *((files / name).read_text(errors="replace") for name in ("out", "err")))


# rdma-core's rping may close its event channel while another thread is on its way back to wait
# there, and then exits with 255. On one CPU, with no preemption, that thread gets there first.
PRELUDE = "export RPING='chrt --fifo 1 taskset -c 1 rping'\n"


class Guest:
    def __init__(self, folders):
        self.folders = folders

    def run(self, command, *hcas, options=(), timeout=300):
        """Boots a guest for a shell script or a list of arguments.

        The HCAs are as for --hca. Files that their keys name go in the result's folder.
        """
        words = ["sh", "-c", PRELUDE + command] if isinstance(command, str) else command
        return self.boot(self.folders.mktemp("guest"), words, hcas, options, timeout)

    def run_steps(self, steps, *hcas, options=(), timeout=300, step_timeout=120):
        """Runs each of a dict's shell scripts in one boot. result[name] is that step's Outcome."""
        folder = self.folders.mktemp("guest")
        lines = []
        for name, script in steps.items():
            files = folder / "steps" / str(name)
            files.mkdir(parents=True)
            (files / "script").write_text(script)
            lines.append(f"{files}\n")
        (folder / "steps/order").write_text("".join(lines))
        runner = f"""while read -r step; do
            timeout -k 5 {step_timeout} sh -e "$step/script" </dev/null >"$step/out" 2>"$step/err"
            echo $? >"$step/status"
        done <steps/order"""
        return self.boot(folder, ["sh", "-c", PRELUDE + runner], hcas, options, timeout)

    @staticmethod
    def boot(folder, words, hcas, options, timeout):
        log = folder / "kernel.log"
        result = subprocess.run(
            [REPOSITORY / "scripts/guest", *(f"--hca={hca}" for hca in hcas), "--share", folder,
             "--kernel-log", log, f"--timeout={timeout}", *options, "--", *words],
            cwd=folder, capture_output=True, text=True, errors="replace", check=False)
        return GuestRun(result.returncode, result.stdout, result.stderr,
                        log.read_text(errors="replace") if log.exists() else "", folder)


@pytest.fixture(scope="session")
def repository():
    return REPOSITORY


@pytest.fixture(scope="session")
def build():
    return BUILD


@pytest.fixture(scope="session")
def guest(tmp_path_factory):
    return Guest(tmp_path_factory)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "guest" in item.fixturenames or (REPOSITORY / "test/guest") in item.path.parents:
            item.add_marker("guest")
