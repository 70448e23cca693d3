"""rdmadev-perf takes what a user of perftest types."""

import csv
import re

import pytest


def verified(perf, words):
    result = perf.run(words + " --verify --json").result()
    assert result["verified"] is True
    return result


def test_short_flags_and_names(perf):
    result = verified(perf, "ib_write_bw -s 0x1k -n 1k -q 3 -b -m 512 -t 16 -u 20 -R -F")
    assert [result[key] for key in ("test", "size", "iters", "qps", "bidir", "mtu")] == [
        "write-bw", 1024, 2048, 3, True, 512]
    assert len(verified(perf, "send_lat -c ud -m 256 -a -n 4")["sizes"]) == 8
    assert verified(perf, "read_bw -D 0.05")["seconds"] >= 0.05


def test_a_device_alone_listens_and_a_last_word_is_the_host(perf):
    words = "write_bw -n 50 --verify --json -d"
    server = perf.start(words, perf.device("server"), "--bind", "127.0.0.1", "-p", 0)
    port = re.search(r"port (\d+)", server.stderr.readline())[1]
    client = perf.start(words, perf.device("client"), "-p", port, "127.0.0.1")
    assert perf.finish(client).result()["verified"] and perf.finish(server).result()["verified"]


@pytest.mark.parametrize("words", [
    "atomic-bw -q 3 -t 8", "atomic-bw --emu mlx4", "atomic-bw --emu qedr", "atomic-bw -c XRC",
    "send-lat -c UC", "send-bw -c UC -q 2", "write-lat -c UC", "write-bw -c UC --emu mlx4",
    "write-bw -c UC --imm", "write-bw -c XRC", "read-lat -c XRC", "send-bw -c UD --imm",
    "send-lat --imm", "write-lat --imm", "send-bw --imm -q 2", "write-bw --imm --emu qedr",
    "write-bw -l 1", "send-bw -l 100 -s 64 -q 2", "reg-bw -l 256 -s 64",
    "send-lat -e", "write-lat -e --imm", "read-lat -e --emu mlx4", "send-bw -e -q 2",
    "write-bw -e --emu qedr"])
def test_each_way_of_sending_is_verified(perf, words):
    assert verified(perf, f"{words} -n 600")["iters"] == 600


@pytest.mark.parametrize("words", ["send-bw -c UC", "write-bw -c UC --imm", "write-bw --imm"])
def test_no_message_goes_without_a_receive(perf, words):
    assert perf.run(f"{words} -s 8 -n 20000 --json").result()["iters"] == 20000


def test_a_post_list_has_one_completion(perf):
    result = verified(perf, "write-bw -s 8 -l 50 -n 1000 --histogram")
    assert sum(part["count"] for part in result["histogram"]) == 20


@pytest.mark.parametrize("words, is_inline", [
    ("send-lat", True), ("send-lat -I 0", False), ("write-bw -s 200", False),
    ("write-bw -s 200 -I 200", True), ("read-lat", False)])
def test_it_says_when_it_sends_inline(perf, words, is_inline):
    assert verified(perf, f"{words} -n 20")["inline"] is is_inline


def test_the_times_are_in_order(perf):
    result = verified(perf, "read-lat -n 3000")
    times = [result[f"{name}_us"] for name in ("min", "p50", "p99", "p999", "max")]
    assert 0 < times[0] < times[-1] and times == sorted(times)
    assert result["mean_us"] * 3000 == pytest.approx(1e6 * result["seconds"], rel=0.5)


def test_gigabits(perf):
    words = "write-bw -n 20 --report_gbits"
    row, = csv.DictReader(perf.run(words + " --csv").stdout.splitlines())
    assert float(row["gbit_per_s"]) == pytest.approx(8 * float(row["gbyte_per_s"]), rel=1e-4)
    _, heading, line = perf.run(words).stdout.splitlines()
    rate, gigabits = map(float, line.split()[-4:-2])
    assert "Gb/s" in heading and gigabits == pytest.approx(rate * 65536 * 8e-3, abs=0.3)


@pytest.mark.parametrize("words, cause", [
    ("write-bw --sise 64", "unknown option --sise; the nearest is --size"),
    ("write-bw --gbits", "the nearest is --report_gbits"),
    ("--iter=5", "unknown option --iter; the nearest is --iters"),
    ("wirte_bw", "the nearest is write-bw"),
    ("write-bw 127.0.0.1", "requires --dev or -d"),
    ("write_bw -d mlx5_0", "is not a PCI address"),
    ("write-bw --listen --dev emu_mlx5,mtu=1", "mtu"),
    ("write-bw -D 0", "--duration: 0 is not from"),
    ("write-bw -c DC", "--connection"),
    ("read-bw -c UC", "send and write tests"),
    ("send-bw -c UC -R", "--cm"),
    ("send-bw -c UC --faults drop=0.1", "resends"),
    ("read-bw --imm", "--imm applies"),
    ("read-bw -I 8", "--inline applies"),
    ("write-bw -I 1M", "bytes inline"),
    ("write-lat -l 4", "bandwidth tests"),
    ("write-bw -l 100 -t 100 --verify", "--depth of 128"),
    ("write-lat -e", "add --imm"),
    ("send-bw -e -b", "excludes --bidir"),
])
def test_a_mistake_is_named(perf, words, cause):
    assert cause in perf.run(words).error()
