"""scripts/guest and rdmadev-emu keep their promises."""

import os
import select
import subprocess
import time
from pathlib import Path

import pytest

AWKWARD = ["two words", "", "$HCA0", "`id`", "it's", '"', "a\nb", "*", "\\", "--", "é;"]


def test_command_is_run_faithfully(guest, tmp_path):
    unshared = tmp_path / "unshared"
    shared = tmp_path / "with, comma"
    shared.mkdir()
    script = """
        printf '<%s>' "$@"
        echo first >&2; echo second >/dev/stderr
        sleep 1000 &
        echo lost >"$0/unshared" && echo kept >"$0/with, comma/file"
        echo marker >/dev/kmsg
        seq 100000
        exit 42"""
    run = guest.run(["sh", "-c", script, tmp_path, *AWKWARD], options=["--share", shared])
    assert run.status == 42
    assert run.stdout == "".join([*(f"<{word}>" for word in AWKWARD),
                                  *(f"{n}\n" for n in range(1, 100001))])
    assert run.stderr.endswith("first\nsecond\n")
    assert "marker" in run.kernel_log
    assert f"Linux version {os.environ.get('RDMADEV_GUEST_KERNEL') or '6.1'}." in run.kernel_log
    assert (shared / "file").read_text() == "kept\n"
    assert not unshared.exists()


def test_two_kernel_ports_talk_over_the_cable(guest):
    run = guest.run("""
        set -e
        ping -q -c 3 -i 0.01 192.0.2.2 >&2
        ping -q -c 3 -i 0.01 2001:db8::1 >&2
        cat /sys/class/net/lo/statistics/rx_packets
        cat /sys/class/net/$HCA1_NETDEV/address /sys/class/infiniband/$HCA1_IBDEV/parent
        echo $HCA1_MAC $HCA1_NETDEV
        """, "rxe", "rxe")
    looped, mac, parent, *announced = run.output().split()
    assert looped == "0"
    assert [mac, parent] == announced


def processes_that_name(text):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [file.parent.name] * (text.encode() in file.read_bytes())
        except OSError:
            pass
    return found


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_output_streams_and_the_guest_ends_with_the_script(repository, tmp_path, ending):
    command = [repository / "scripts/guest", "--hca", "mlx5:vfio", "--timeout", "200", "--",
               "sh", "-c", "echo $HCA0; sleep 1000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE,
                          env={**os.environ, "TMPDIR": str(tmp_path)}) as script:
        assert select.select([script.stdout], [], [], 200)[0]
        assert script.stdout.readline() == b"0000:00:10.0\n"
        assert len(processes_that_name(str(tmp_path))) == 2
        getattr(script, ending)()
    deadline = time.monotonic() + 60
    while processes_that_name(str(tmp_path)):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    if ending == "terminate":
        assert not list(tmp_path.iterdir())


def test_time_limit(guest):
    run = guest.run("sleep 1000", timeout=1)
    assert run.status == 124
    assert "stopped after 1 s" in run.stderr


@pytest.mark.parametrize("hcas, options, message", [
    (["mlx5"], [], "unknown HCA 'mlx5'; the kinds are: mlx5:vfio"),
    (["rxe,drop=0.1"], [], "takes no keys"),
    (["rxe"] * 9, [], "at most 8"),
    (["rxe", "mlx5-ib:vfio"], [], "cannot be cabled"),
    (["mlx5:vfio,colour=red"], [], "unknown key 'colour'"),
    (["mlx5:vfio,drop=2"], [], "not a probability"),
    ([], ["--kernel=5.4"], "unknown kernel '5.4'; the versions are: 6.1, 6.12"),
    ([], ["--memory=1"], "at least 256 MiB"),
    ([], ["--hugepages=100000"], "give more --memory"),
    ([], ["--device=nothing"], "'nothing' is not a valid device"),
])
def test_mistakes_are_named(guest, hcas, options, message):
    run = guest.run("echo ran", *hcas, options=options)
    assert (run.status, run.stdout) == (125, "")
    assert message in run.stderr


@pytest.mark.parametrize("arguments, status, message", [
    (["--dev", "emu_mlx5", "--", "sh", "-c", "echo $1 >&2; exit 7"], 7, "x-pci-proxy-dev"),
    (["--dev", "emu_mlx5,port=net_null0", "--", "sh", "-c", "exit 7"], 7, ""),
    (["--dev", "emu_mlx5", "--", "/no/qemu"], 127, "/no/qemu: No such file"),
    (["--dev", "emu_other", "--", "true"], 125, "the emulated devices are: emu_mlx4, emu_mlx5"),
    ([*["--dev=emu_mlx5"] * 9, "--", "true"], 125, "at most 8"),
])
def test_emulator_program(build, arguments, status, message):
    result = subprocess.run([build / "apps/emu/rdmadev-emu", *arguments], capture_output=True,
                            text=True, timeout=60, check=False)
    assert result.returncode == status
    assert message in result.stderr


@pytest.mark.parametrize("hcas", [[], ["mlx5:vfio"]])
def test_an_early_crash_of_qemu_gets_one_more_try(guest, tmp_path, monkeypatch, hcas):
    qemu = tmp_path / "qemu-system-x86_64"
    qemu.write_text(f"#!/bin/sh\nulimit -c 0\necho try >>{tmp_path}/tries\nkill -SEGV $$\n")
    qemu.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    run = guest.run("true", *hcas)
    assert run.status == 125 and "QEMU crashed during the boot" in run.stderr
    assert (tmp_path / "tries").read_text().split() == ["try", "try"]
