"""One run of the guest. It and the host talk through files in a scratch folder."""

import contextlib
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import GuestError, TimeLimitError
from .kernel import Kernel, output_of
from .machine import Machine, export

HERE = Path(__file__).resolve().parent
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
POLL_SECONDS = 0.05
STOP_SECONDS = 10
LOG_LINES_SHOWN = 25


class EarlyCrash(GuestError):
    """QEMU itself has crashed, before the guest ran anything of ours."""


@dataclass(frozen=True)
class Job:
    command: list[str]
    build: Path
    shares: list[Path]
    hugepages: int


def fetch_firmware(build: Path) -> str:
    script = Path(__file__).resolve().parent.parent / "fetch-firmware"
    return os.fsdecode(output_of(["env", f"RDMADEV_BUILD={build}", script], build)).strip()


def job_script(machine: Machine, kernel: Kernel, job: Job) -> str:
    """The calls that init makes, once it has read setup.sh."""
    programs = sorted({str(path.parent) for path in job.build.glob("*/*/rdmadev-*")})
    calls = [["use_modules", str(kernel.modules)]]
    calls += [["mount_share", f"share{i}", str(folder)] for i, folder in enumerate(job.shares)]
    if any(hca.device == "emu_qedr" for hca in machine.hcas):
        calls.append(["use_firmware", fetch_firmware(job.build)])
    calls.append(["reserve_hugepages", str(job.hugepages)])
    # vfio-pci goes first, as a kernel driver takes every card that is still free.
    calls += [["add_hca", str(hca.index), machine.pci_address(hca), hca.mac,
               "nobody" if hca.owner == "vfio" and not machine.iommu else hca.owner, hca.link,
               hca.port]
              for hca in sorted(machine.hcas, key=lambda hca: hca.owner != "vfio")]
    if sum(hca.owner != "vfio" and hca.link == "ethernet" for hca in machine.hcas[:2]) == 2:
        calls.append(["route_over_cable"])
    calls.append(["wait_for_ports"])
    calls.append(["export", f"PATH={':'.join([*programs, SYSTEM_PATH])}",
                  f"RDMADEV_BUILD={job.build}"])
    calls.append(["run_command", os.getcwd(), *job.command])
    return "".join(shlex.join(call) + "\n" for call in calls)


@contextlib.contextmanager
def running(command: list[str], cable: list[int]) -> Iterator["subprocess.Popen[bytes]"]:
    # setpriv ends the guest even if this process is killed outright.
    with subprocess.Popen(["setpriv", "--pdeathsig", "TERM", *command], pass_fds=cable,
                          stdin=subprocess.DEVNULL, stdout=sys.stderr,
                          start_new_session=True) as process:
        try:
            yield process
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(STOP_SECONDS)
            process.kill()


def relay_output(process: "subprocess.Popen[bytes]", mailbox: Path, timeout: int) -> bool:
    """Passes the command's output on until the guest ends. False if the time runs out first."""
    deadline = time.monotonic() + timeout
    with open(mailbox / "stdout", "rb") as stdout, open(mailbox / "stderr", "rb") as stderr:
        while True:
            ended = process.poll() is not None
            for source, sink in ((stdout, sys.stdout.buffer), (stderr, sys.stderr.buffer)):
                shutil.copyfileobj(source, sink)
                sink.flush()
            if ended or (timeout and time.monotonic() > deadline):
                return ended
            time.sleep(POLL_SECONDS)


def last_words(mailbox: Path) -> str:
    text = ""
    for name in ("kernel.log", "console"):
        lines = (mailbox / name).read_text(errors="replace").splitlines()[-LOG_LINES_SHOWN:]
        if lines:
            text += "\n  ".join([f"\nThe end of its {name}:", *lines])
    return text


def boot(machine: Machine, kernel: Kernel, job: Job, timeout: int, mailbox: Path) -> int:
    with contextlib.ExitStack() as stack:
        cable = []
        for _ in range(len(machine.hcas) // 2):
            ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
            cable += [stack.enter_context(end).fileno() for end in ends]
        command = machine.command(job.build / "apps/emu/rdmadev-emu", kernel.image,
                                  kernel.make_initramfs(HERE / "init", mailbox),
                                  mailbox / "console", cable)
        command += export("host", Path("/"), writable=False) + export("mailbox", mailbox)
        for i, folder in enumerate(job.shares):
            command += export(f"share{i}", folder)
        process = stack.enter_context(running(command, cable))
        if not relay_output(process, mailbox, timeout):
            raise TimeLimitError(f"stopped after {timeout} s (see --timeout){last_words(mailbox)}")
    qemu_crash = 128 + signal.SIGSEGV if machine.emulated else -signal.SIGSEGV
    if process.returncode == qemu_crash and not (mailbox / "kernel.log").read_bytes():
        raise EarlyCrash("QEMU crashed during the boot")
    status = (mailbox / "status").read_text()
    # The same crash strikes when Linux turns the IOMMU off, after all results have been written.
    if process.returncode != 0 and not (process.returncode == qemu_crash and status):
        raise GuestError(f"{Path(command[0]).name} ended with status {process.returncode}")
    if not status:
        raise GuestError(f"the guest ended before the command did{last_words(mailbox)}")
    return int(status)


def run_job(machine: Machine, kernel: Kernel, job: Job, timeout: int, log: Path | None) -> int:
    """Returns the command's exit status."""
    try:
        return try_job(machine, kernel, job, timeout, log)
    except EarlyCrash as crash:
        # On a busy host, QEMU 7.2 now and then crashes at the end of an access to a device.
        print(f"guest: {crash}; booting once more", file=sys.stderr)
        return try_job(machine, kernel, job, timeout, log)


def try_job(machine: Machine, kernel: Kernel, job: Job, timeout: int, log: Path | None) -> int:
    with open(log or os.devnull, "wb") as saved_log, \
            tempfile.TemporaryDirectory(prefix="rdmadev-guest-") as scratch:
        mailbox = Path(scratch)
        for name in ("stdout", "stderr", "status", "kernel.log", "console"):
            (mailbox / name).touch()
        shutil.copy(HERE / "setup.sh", mailbox)
        (mailbox / "job.sh").write_bytes(os.fsencode(job_script(machine, kernel, job)))
        try:
            return boot(machine, kernel, job, timeout, mailbox)
        finally:
            saved_log.write((mailbox / "kernel.log").read_bytes())
