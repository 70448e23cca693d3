"""Buffers that the machine cannot hold are refused, before the kernel kills the program."""

import subprocess

import pytest


@pytest.fixture
def with_100_mib(build, tmp_path):
    """Runs a program that is told that the machine has 100 MiB to spare."""
    (tmp_path / "meminfo").write_text("MemTotal: 204800 kB\nMemAvailable: 102400 kB\n")
    return lambda name, words, **options: subprocess.run(
        ["unshare", "--map-root-user", "--mount", "sh", "-ec",
         'mount --bind meminfo /proc/meminfo; exec "$@"', "sh",
         build / f"apps/{name}/rdmadev-{name}", *words.split()],
        cwd=tmp_path, capture_output=True, text=True, timeout=60, check=False, **options)


@pytest.mark.parametrize("words, mib", [
    ("write-bw --size 16M --lcores 4", 128),
    ("write-bw --size 16M --lcores 2 --bidir", 128),
    ("write-lat --size 16M --lcores 4 --dev emu_mlx5", 128),
    ("read-bw --size 1M --lcores 3 --qps 20 --verify", 120),
    ("write-bw --all-sizes --lcores 8", 128),
])
def test_perf_adds_up_its_buffers(with_100_mib, words, mib):
    run = with_100_mib("perf", words)
    assert run.returncode == 2
    assert f"would take {mib} MiB of memory, and 100 MiB are available" in run.stderr


@pytest.mark.parametrize("script, mib", [("set size 16M\nset qps 4\nstart", 128),
                                         ("create pd 0\ncreate mr pd0 101M", 101)])
def test_testpmd_adds_up_its_buffers(with_100_mib, script, mib):
    run = with_100_mib("testpmd", "--no-telemetry -- -i", input=script)
    assert run.returncode == 1 and f"would take {mib} MiB" in run.stderr
