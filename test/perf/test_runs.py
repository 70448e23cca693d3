"""Each test of rdmadev-perf moves verified traffic, in each of its forms."""

import csv
import json
import os
import re

import pytest

RDMA = ["send-lat", "write-lat", "read-lat", "atomic-lat", "tag-lat",
        "send-bw", "write-bw", "read-bw", "reg-bw", "bind-bw"]
WIRE = ["wire-lat", "wire-bw"]
BASIC = RDMA[:3] + RDMA[5:8]
LOOPBACK = "--dev emu_mlx5,ip=192.0.2.1/24"
FAULTS = "--faults drop=0.05,dup=0.01,reorder=0.05,corrupt=0.01,seed=1"


def verified(perf, words, **options):
    result = perf.run(words + " --verify --json", **options).result()
    assert result["verified"] is True and result["errors"] == 0
    return result


@pytest.mark.parametrize("test", RDMA + WIRE)
def test_the_pair_reports_consistent_figures(perf, test):
    result = verified(perf, f"{test} --iters 300")
    assert (result["test"], result["iters"]) == (test, 300)
    assert 0 < result["p50_us"] <= result["p99_us"] <= 1.01e6 * result["seconds"]
    both_ways = test in ("send-lat", "write-lat", "tag-lat", "wire-lat")
    messages = 600 if both_ways else 300
    assert result["mmsg_per_s"] == pytest.approx(messages / result["seconds"] / 1e6)
    assert result["gbyte_per_s"] == pytest.approx(result["mmsg_per_s"] * result["size"] / 1e3)


@pytest.mark.parametrize("words, link", [
    ("write-bw", "fabric"), ("write-bw --via memif", "memif"), ("read-bw --via memif", "memif"),
    (f"send-bw --via memif --size 3000 {FAULTS}", "memif"), ("wire-bw", "memif"),
    (f"write-bw {LOOPBACK}", "loopback")])
def test_a_result_names_its_link(perf, words, link):
    assert verified(perf, f"{words} --iters 50")["link"] == link


@pytest.mark.parametrize("test", [*(test for test in RDMA if test != "tag-lat"),
                                  "send-bw --srq xrc", "send-lat --ud", "write-bw --cm"])
def test_mlx4_runs_all_but_tag_matching(perf, test):
    verified(perf, f"{test} --emu mlx4 --iters 300")


@pytest.mark.parametrize("test", [*BASIC, "atomic-lat", "reg-bw", "send-bw --srq basic",
                                  "write-bw --cm", "rmpp-bw --size 64K"])
def test_qedr_runs_all_that_rc_can(perf, test):
    verified(perf, f"{test} --emu qedr --iters 300")


@pytest.mark.parametrize("test", ["bind-bw", "tag-lat", "send-lat --ud", "send-bw --srq xrc"])
def test_qedr_refuses_the_rest(perf, test):
    run = perf.run(f"{test} --emu qedr --iters 300")
    assert run.status == 1 and re.search("(?i)window|tag|UD|XRC", run.stderr), run.stderr


@pytest.mark.parametrize("test", RDMA)
def test_a_run_that_checks_nothing_says_so(perf, test):
    result = perf.run(f"{test} {LOOPBACK} --iters 3000 --qps 2 --json").result()
    assert result["verified"] is False and result["errors"] == 0


@pytest.mark.parametrize("test", RDMA)
def test_many_qps_at_an_odd_size_and_a_small_mtu(perf, test):
    size = 8 if test == "atomic-lat" else 1027
    result = verified(perf, f"{test} {LOOPBACK} --size {size} --mtu 256 --qps 5 --iters 1999")
    assert (result["size"], result["mtu"], result["qps"]) == (size, 256, 5)


@pytest.mark.parametrize("test", BASIC + ["tag-lat"])
def test_empty_messages(perf, test):
    assert verified(perf, f"{test} {LOOPBACK} --size 0 --iters 1000")["gbyte_per_s"] == 0


@pytest.mark.parametrize("test", ["send-lat", "send-bw"])
@pytest.mark.parametrize("service", ["--srq basic", "--srq xrc", "--ud", "--ud --srq basic"])
def test_shared_queues_and_datagrams(perf, test, service):
    place = LOOPBACK if test == "send-lat" else ""
    verified(perf, f"{test} {place} {service} --size 300 --qps 3 --iters 3000")


@pytest.mark.parametrize("family, test", [
    (family, test) for family, lacks in {"mlx5": [], "mlx4": ["tag-lat"],
                                         "qedr": ["tag-lat", "bind-bw"]}.items()
    for test in RDMA if test not in lacks])
def test_faults_lose_nothing(perf, family, test):
    # With this seed, a link has met all four faults by its 200th frame.
    size, iters = (8, 120) if test == "atomic-lat" else (3000, 40 if "lat" in test else 80)
    verified(perf, f"{test} --emu {family} {FAULTS} --size {size} --mtu 1024 --iters {iters}")


def test_faults_reach_the_wire(perf):
    assert "retries exceeded" in perf.run("write-bw --faults drop=1 --qp-timeout 8").error()


@pytest.mark.parametrize("test", ["write-lat", "send-lat"])
def test_a_latency_is_half_a_round_trip(perf, test):
    result = verified(perf, f"{test} --iters 1")
    assert result["p50_us"] <= 0.51e6 * result["seconds"]


@pytest.mark.plain_build
def test_a_gibibyte_takes_one_buffer_at_each_end(perf):
    process = perf.start("write-bw --size 1G --iters 2 --verify --json")
    result = json.loads(process.stdout.read())
    usage = os.wait4(process.pid, 0)[2]
    assert result["size"] == 2**30 and result["verified"] is True
    assert usage.ru_maxrss * 1024 < 1.25 * 2**30


@pytest.mark.parametrize("text, size", [("3K", 3072), ("2m", 2 << 20), ("1KiB", 1024),
                                        ("0100", 100)])
def test_size_suffixes(perf, text, size):
    assert verified(perf, f"read-lat {LOOPBACK} --size {text} --iters 1")["size"] == size


@pytest.mark.parametrize("words", ["write-lat", "write-bw", "wire-bw --size 5001 --mtu 512"])
def test_one_cpu_is_enough(perf, words):
    verified(perf, f"{words} --iters 100", cpus={min(os.sched_getaffinity(0))})


@pytest.mark.parametrize("test", ["send-bw", "wire-lat"])
def test_two_ends_print_the_same_result(perf, test):
    words = f"{test} --iters 100 --verify --json"
    server, port = perf.listen(words)
    result = perf.finish(perf.connect(words, port)).result()
    assert result["verified"] is True
    assert perf.finish(server).result() == result


@pytest.mark.parametrize("words, largest", [
    ("write-lat", 2**23), ("wire-bw", 2**23), ("send-bw --ud --mtu 512", 512),
    (f"send-bw --srq xrc {LOOPBACK}", 2**23)])
def test_all_sizes(perf, words, largest):
    rows = verified(perf, f"{words} --all-sizes --iters 2")["sizes"]
    assert [row["size"] for row in rows] == [2**n for n in range(1, largest.bit_length())]
    assert all(row["verified"] and row["iters"] == 2 for row in rows)


@pytest.mark.parametrize("test", ["write-lat", "send-bw", "bind-bw", "wire-bw"])
def test_duration(perf, test):
    result = verified(perf, f"{test} --duration 0.05")
    assert result["seconds"] >= 0.05 and result["iters"] > 0


@pytest.mark.parametrize("test", ["send-bw", "write-bw", "read-bw"])
def test_both_directions_are_counted_and_checked(perf, test):
    result = verified(perf, f"{test} --bidir --size 5000 --iters 300")
    assert result["iters"] == 600
    assert result["mmsg_per_s"] == pytest.approx(600 / result["seconds"] / 1e6)


@pytest.mark.parametrize("words", ["write-lat", "write-bw --bidir", f"send-bw {LOOPBACK}"])
def test_lcores_share_the_messages(perf, words):
    result = verified(perf, f"{words} --lcores 3 --qps 2 --size 100 --iters 100")
    assert (result["lcores"], result["iters"]) == (3, 100 * (1 + result["bidir"]))


def test_idle_qps_are_connected(perf, tmp_path):
    verified(perf, f"write-lat {LOOPBACK},log={tmp_path}/log --idle-qps 7 --iters 10")
    # RC's transport type is 0, which the log leaves out.
    ready = re.findall(r"^rtr2rts_qp (?!.*qpc\.st=)", (tmp_path / "log").read_text(), re.M)
    assert len(ready) == 2 * (7 + 1)


@pytest.mark.plain_build
def test_ten_thousand_qps(perf):
    assert verified(perf, "write-bw --qps 10000 --size 8 --iters 20000")["qps"] == 10000


def test_csv(perf):
    rows = list(csv.DictReader(
        perf.run("send-lat --ud --mtu 256 --all-sizes --iters 5 --csv").stdout.splitlines()))
    assert [int(row["size"]) for row in rows] == [2, 4, 8, 16, 32, 64, 128, 256]
    assert all(0 < float(row["p50_us"]) <= float(row["p99_us"]) for row in rows)


def test_the_histogram_holds_every_message_in_each_form(perf):
    words = f"write-lat {LOOPBACK} --iters 500 --histogram"
    result = verified(perf, words)
    assert sum(part["count"] for part in result["histogram"]) == 500
    assert 250 <= sum(part["count"] for part in result["histogram"]
                      if part["below_us"] < 1.26 * result["p50_us"])
    rows = csv.DictReader(perf.run(words + " --csv").stdout.splitlines())
    assert sum(int(row["count"]) for row in rows) == 500
    assert "100.000%  #" in perf.run(words).stdout.splitlines()[-1]


def test_infiniband_loops_back(perf):
    verified(perf, "write-bw --dev emu_mlx5,link=ib --iters 100")


def test_eal_options_come_before_two_dashes(perf):
    finished = perf.run("--log-level=lib.eal:info -m 256 -- write-bw --iters 10 --json")
    assert finished.result()["errors"] == 0
    assert "EAL:" in finished.stderr


def test_the_table_has_the_figures_and_nothing_else_is_printed(perf):
    finished = perf.run("write-lat --iters 20 --verify")
    title, heading, row = finished.stdout.splitlines()
    assert "emulated" in title and "fabric" in title and "p50 us" in heading
    assert row.split()[:3] == ["8", "20", "1"] and row.split()[-2:] == ["yes", "yes"]
    assert [line for line in finished.stderr.splitlines() if "iterations" not in line] == []
