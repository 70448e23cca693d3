"""rdmadev-testpmd, driven by files of commands."""

import os
import random
import re
import signal
import subprocess

import pytest

PAIRS = ["emu_mlx5", "emu_mlx4", "emu_qedr", "emu_mlx5,link=ib", "emu_mlx4,link=ib"]
INTACT = "The data arrived intact."


@pytest.fixture
def samples(repository):
    return {path.stem: path.read_bytes() for path in (repository / "config/testpmd").iterdir()}


def test_every_sample_has_a_test(samples):
    assert set(samples) == {"faults", "forward", "objects", "shared-queues"}


@pytest.mark.parametrize("pair", PAIRS)
def test_forward_sample(pmd, samples, pair):
    output = pmd.run(samples["forward"], "--emu", pair).output()
    modes = re.findall(r"^Device 0 to device 1, (\w+): \d+ messages, \d+ bytes, 0 errors", output,
                       re.M)
    assert modes == ["write", "read", "send", "atomic", "reg", "rmpp"]
    assert output.count(INTACT) == len(modes)


@pytest.mark.parametrize("family", ["emu_mlx5", "emu_mlx4"])  # it binds a window
def test_objects_sample(pmd, samples, family):
    output = pmd.run(samples["objects"], "--emu", family).output()
    assert "hellohellohelloh" in output
    assert output.count("the write is done") == 1
    assert re.search(r"failed: remote access error .*\. [A-Z].*key", output)
    assert re.search(r"^qp0: .*state ERR$", output, re.M)


def test_what_is_shown_and_destroyed(pmd):
    output = pmd.run("help; show device info all; set nbcore 1; set depth 4; start; sleep 20; "
                     "show stats all; stop; create pd 0; create cq 0; create mr pd0 64; "
                     "create mw pd0 type 2; create xrcd 0; destroy mw0; destroy mr0; destroy cq0; "
                     "destroy xrcd0; destroy pd0; create pd 1; show objects").output()
    assert "set fwd" in output and output.count("hca_id") == 2 and INTACT in output
    assert re.findall(r"^(\w+\d):", output, re.M)[-1:] == ["pd1"]


def test_shared_queues_sample(pmd, samples):
    output = pmd.run(samples["shared-queues"]).output()
    assert re.findall(r"received (\d+) bytes", output)[:2] == ["10", "20"]
    assert "with tag 42" in output


def test_faults_sample(pmd, samples, family):
    assert INTACT in pmd.run(samples["faults"], "--emu", family).output()


def test_one_device_sends_to_itself(pmd):
    output = pmd.run("start; sleep 20; stop", "--dev", "emu_mlx5").output()
    assert "Device 0 to device 0, write" in output and INTACT in output


def test_it_says_which_lcore_runs_which_loop(pmd):
    cpu = min(os.sched_getaffinity(0))
    output = pmd.run("set corelist 1-2; start; sleep 50; stop",
                     f"--lcores=(0-2)@{cpu}", "--").output()
    assert re.findall(r"lcore (\d) runs (?:stream 0's|the) (\w+)", output) == [
        ("1", "requester"), ("2", "responder"), ("0", "commands")]
    assert INTACT in output


def test_with_no_commands_it_forwards_until_a_signal(pmd):
    process = pmd.start("--forward-mode", "send", "--stats-period", "1")
    for _ in range(2):
        assert "0 errors" in pmd.await_line(process, "Device 0 to device 1, send")
    process.send_signal(signal.SIGINT)
    assert INTACT in process.stdout.read()
    assert process.wait() == 0


def test_a_pulled_cable_stops_a_stream_until_it_is_back(pmd, family):
    run = pmd.run("set timeout 10; set retries 1; start; set link 0 down; stop; clear stats all; "
                  "set link 0 up; set timeout 18; start; sleep 20; stop", "--emu", family)
    assert (run.status, run.stderr) == (1, "rdmadev-testpmd: 1 stream failed\n")
    output = run.stdout
    assert re.search(r"Device 0: link down.*1 errors.*Device 0: link up.*0 errors.*intact", output,
                     re.S)
    assert re.search(r"Stream 0 has stopped.*retries exceeded", output)


def test_a_stream_that_fails_unattended_gives_status_1(pmd):
    process = pmd.start_script("set timeout 10; set retries 1; start; set link 0 down")
    pmd.await_line(process, "Press Ctrl-C")
    process.terminate()
    assert "1 stream failed" in pmd.finish(process).error()


def test_a_device_that_fails_gives_status_1(pmd):
    run = pmd.run("create pd 0; destroy pd0; sleep 20", "--dev", "emu_mlx5,crash=dealloc_pd")
    assert run.error().endswith("rdmadev-testpmd: device 0 failed\n")


def test_the_memory_limit_counts_every_pair_of_devices(pmd):
    run = pmd.run("set size 1G; start", *["--dev", "emu_mlx5"] * 5)
    assert "over all pairs of devices, may be 2G" in run.error()


@pytest.mark.parametrize("pair", PAIRS)
def test_a_mad_is_answered_and_a_file_crosses_by_rmpp(pmd, pair):
    data = random.Random(1).randbytes(100_001)
    (pmd.folder / "a file").write_bytes(data)
    output = pmd.run('send mad 0 1 data "Some Text"; send rmpp 0 1 "a file"; sleep 20; '
                     "save rmpp 1 copy", "--emu", pair).output()
    assert re.search(r"Response: method 0x81, status 0x0.*\n.*Some Text", output)
    assert (pmd.folder / "copy").read_bytes() == data


@pytest.mark.parametrize("script, cause", [
    ("\n# comment\nstrat", r'script:3: unknown command "strat"'),
    ("set fwd wrte", r'script:1: after "set fwd" comes .*write.*, not "wrte"'),
    ("set size", r'after "set size" comes a size'),
    ("set depth 0", r"script:1: .* must be from 1 to 2048, not 0"),
    ('fill mr0 "open', r"quotation mark is not closed"),
    ("create pd 0; create pd 2", r"script:2: there is no device 2: the devices are 0, 1"),
    ("show qp7", r"qp7"),
    ("create pd 0; create mr pd0 64; destroy pd0", r"script:3: .*still use it"),
    ("start; set size 1", r"script:2: forwarding is running"),
    ("set corelist 99", r"lcore 99 is not one of"),
    ("set faults 0 drop 2", r"drop"),
    ("send rmpp 0 1 absent", r"cannot read absent: No such file"),
    ("capture 0 absent/a.pcapng", r"cannot write capture=absent/a.pcapng: No such file"),
    ("load script", r"load each other"),
    ("help".encode("utf-16"), r"save it as UTF-8"),
])
def test_a_mistake_is_named_with_its_line(pmd, script, cause):
    assert re.search(cause, pmd.run(script).error())


def test_nothing_runs_if_a_later_line_is_mistyped(pmd):
    run = pmd.run("capture 0 made; stpo")
    assert "script:2:" in run.error() and not (pmd.folder / "made").exists()


def test_a_file_reads_the_same_however_it_was_saved(pmd):
    clean = pmd.run("create pd 0; set fwd read; show config fwd; show pd0").output()
    saved = pmd.run(b"\xef\xbb\xbfCreate  PD 0 \r\n\r\n\tset fwd READ # why\r\n"
                    b"show config fwd\r\nSHOW PD0").output()
    assert re.sub("testpmd>.*", "", saved) == re.sub("testpmd>.*", "", clean)
    assert "read forwarding" in saved


def test_the_words_of_dpdk_testpmd(pmd):
    output = pmd.run(
        "show port info 1; set txpkts 1.5KiB; set burst 3; start; stop; clear port stats 0; "
        "show port stats 1; show port stats 2; clear port xstats all; show port xstats 0; exit; "
        "show port info 0", "--nb-cores=1", "--dev", "emu_mlx5,cable=a,ip=192.0.2.1/24",
        "--dev", "emu_mlx5,cable=a,ip=192.0.2.2/24", "--dev", "emu_mlx5,ip=192.0.2.3/24").output()
    assert output.count("hca_id") == 1 and "size 1536," in output and "burst 3\n" in output
    cleared, other = re.findall(r"^Device (\d) to device \d, write: (\d+)", output, re.M)[-2:]
    assert cleared == ("0", "0") and other[0] == "2" and other[1] != "0"
    assert INTACT in output and "Counters of device 0" in output
    assert "set nbcore 999: " in pmd.run("exit", "--nb-cores", "999").error()


def test_a_queue_that_the_device_keeps_gives_status_1(pmd):
    assert "DESTROY_QP" in pmd.run("start; stop", "--emu", "mlx5,fail=destroy_qp:1").error()


def test_a_choice_of_numbers_takes_any_way_to_write_them(pmd):
    output = pmd.run("set mtu 1k; show config fwd; set mtu 0x200; show config fwd").output()
    assert re.findall(r", mtu (\d+),", output) == ["1024", "512"]


def test_piped_commands_are_answered_as_they_come(pmd):
    process = pmd.start("-i", stdin=subprocess.PIPE)
    for command, answer in [("start", "write forwarding"), ("stop", INTACT)]:
        print(command, file=process.stdin, flush=True)
        pmd.await_line(process, answer)
    process.stdin.write("\nstrat")
    assert '/dev/stdin:4: unknown command "strat"' in pmd.finish(process).error()
