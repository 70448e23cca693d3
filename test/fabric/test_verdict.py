"""What rdmadev-run says when its program has ended."""

import os
import re
import signal
import subprocess

import pytest

pytestmark = pytest.mark.plain_build

PINGS = ["sh", "-c", """rping -s -C 3 2>log &
                        until grep -qs listening log; do sleep 0.05; done
                        rping -c -C 3 -a 192.0.2.1; wait"""]
LEAK = ["/usr/bin/python3", "-c", """if True:
    import os
    from pyverbs import cq, device
    context = device.Context(name="rdmadev0")
    kept = [cq.CQ(context, 1), cq.CQ(context, 1)]
    cq.CQ(context, 1).close()
    os._exit(0)"""]


def run(fabric, options, words):
    return subprocess.run([*fabric.launcher, *options.split(), "--", *words], cwd=fabric.folder,
                          capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("words, warning", [
    (["true"], "no process opened the RDMA device"), (["ibv_devinfo"], "no RDMA packet was sent")])
def test_silence_is_told_and_fails_only_on_request(fabric, words, warning):
    for options, status in (("", 0), ("--require-traffic", 125)):
        result = run(fabric, options, words)
        assert result.returncode == status and f"rdmadev-run: {warning}\n" in result.stderr
    assert not list(fabric.path.glob("rdmadev-run-*"))


def test_the_status_is_the_programs_when_the_stats_cannot_be_written(fabric):
    reader, writer = os.pipe()
    os.close(reader)
    command = [fabric.launcher[0], "--stats", "--fabric", fabric.path, "--", "sh", "-c", "exit 3"]
    with open(writer, "w") as broken_pipe, open("/dev/full", "w") as full_disk:
        for errors in broken_pipe, full_disk:
            assert subprocess.run(command, stderr=errors, timeout=60).returncode == 3


def test_stats_add_up_the_runs_processes(fabric):
    result = run(fabric, "--stats --require-traffic", PINGS)
    found = re.search(r"opened: 2, packets: (\d+), retries: \d+, errors: 0, never destroyed: "
                      r"nothing\n$", result.stderr)
    assert result.returncode == 0 and found and int(found[1]) >= 30, result.stderr


def test_a_run_with_its_own_stats_counts_towards_the_one_around_it(fabric):
    inner = [fabric.launcher[0], "--verbose", "--stats", "--fabric", "./inner", "--", *PINGS]
    result = run(fabric, "--stats --require-traffic", inner)
    inner_stats, outer_stats = re.findall("devices opened: .*", result.stderr)
    assert result.returncode == 0 and inner_stats == outer_stats, result.stderr


def test_stats_name_what_was_never_destroyed(fabric):
    assert "never destroyed: 2 CQ\n" in run(fabric, "--stats", LEAK).stderr


def test_the_programs_own_end_is_kept(fabric):
    assert run(fabric, "--require-traffic", ["sh", "-c", "exit 7"]).returncode == 7
    waiting = fabric.start(["sh", "-c", "echo started; exec sleep 600"], "--stats")
    waiting.until_it_says("started").process.terminate()
    assert waiting.status() == -signal.SIGTERM and "devices opened: 0" in waiting.text()
