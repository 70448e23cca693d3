"""rdmadev-mad on a lone emulated port, and rdmadev-perf rmpp-bw."""

import json
import signal
import subprocess

import pytest

FAMILIES = ["mlx5", "mlx4"]


def run(program, words):
    return subprocess.run([program, *words.split()], capture_output=True, text=True, timeout=200)


@pytest.fixture
def tool(build):
    return build / "apps/mad/rdmadev-mad"


@pytest.fixture
def rmpp_bw(build):
    return lambda words: run(build / "apps/perf/rdmadev-perf", f"rmpp-bw --verify --json {words}")


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("target", ["", "--lid 9"])
def test_a_port_describes_itself(tool, family, target):
    result = run(tool, f"node port counters --json {target} "
                 f"--dev emu_{family},link=ib,lid=9,mac=02:11:22:33:44:55")
    answers = json.loads(result.stdout)
    assert answers["node"]["port_guid"] == "0x001122fffe334455"
    assert (answers["port"]["lid"], answers["port"]["state"]) == (9, "active")
    assert answers["counters"]["transmit_words"] == 72 * answers["counters"]["transmit_packets"] > 0


@pytest.mark.parametrize("words", ["-D PortInfo 0", "pi -D 0 1", "portinfo 0x9", "port --route 0"])
def test_the_words_of_smpquery(tool, words):
    result = run(tool, f"{words} --json --dev emu_mlx5,link=ib,lid=9")
    assert json.loads(result.stdout)["port"]["lid"] == 9


def test_the_table_has_a_line_for_each_field(tool):
    lines = run(tool, "port").stdout.splitlines()
    assert [line.split() for line in lines[:2]] == [["port"], ["lid", "1"]]


@pytest.mark.parametrize("words,status,cause", [
    ("", 2, "give a query"),
    ("nodes", 2, "'nodes' is not a query"),
    ("nodeinfo -D", 2, "needs a route"),
    ("nodeinfo 3 --lid 3", 2, "one node"),
    ("nodeinfo 0", 2, "a LID"),
    ("-D nodeinfo 0,2", 1, "port 1"),
    ("node --route 0,2", 1, "port 1"),
    ("portinfo 1 2", 1, "check --node-port"),
    ("node --lid 49152", 2, "--lid"),
    ("node --lid 2 --route 1", 2, "excludes"),
    ("node --route 1,300", 2, "--route"),
    ("node --route " + ",".join(["1"] * 64), 2, "at most 63 hops"),
    ("node --route 2", 1, "port 1"),
    ("node --route 08", 1, "port 1"),
    ("node --lid 5 --timeout-ms 10 --retries 1", 1, "LID 5 did not answer in 2 tries of 10 ms"),
    ("port --node-port 2", 1, "check --node-port"),
    ("sa-nodes --wait 0", 1, "opensm"),
    ("node --dev emu_mlx5,ip=192.0.2.1/24", 1, "is Ethernet"),
])
def test_a_failure_names_its_cause(tool, words, status, cause):
    result = run(tool, words)
    assert (result.returncode, result.stdout) == (status, "")
    assert cause in result.stderr


def test_serving_ends_cleanly_on_a_signal(tool):
    with subprocess.Popen([tool, "--serve"], stderr=subprocess.PIPE, text=True) as process:
        line = process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert "answering" in line and process.wait(60) == 0


def test_serving_ends_with_status_1_if_the_device_fails(tool, tmp_path):
    device = f"--dev=emu_mlx5,link=ib,fabric={tmp_path}"
    with subprocess.Popen([tool, device + ",crash=mad_ifc", "--serve"], stderr=subprocess.PIPE,
                          text=True) as process:
        try:
            assert "answering" in process.stderr.readline()
            subprocess.run([tool, device, "node", "--route=1,1", "--timeout-ms=50"], check=False)
            assert process.wait(60) == 1 and "has failed" in process.stderr.read()
        finally:
            process.kill()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("words", [
    "--emu {} --size 0 --iters 500 --bidir",
    "--emu {} --size 5000 --iters 200 --faults drop=0.02,dup=0.02,reorder=0.02,corrupt=0.01",
    "--dev emu_{},link=ib --iters 3",
    pytest.param("--emu {} --size 67108864 --iters 1 --faults drop=0.01",
                 marks=pytest.mark.plain_build),
    pytest.param("--emu {} --size 300M --iters 1", marks=pytest.mark.long),
])
def test_rmpp_bw_moves_verified_messages(rmpp_bw, family, words):
    result = rmpp_bw(words.format(family))
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["verified"] is True


def test_rmpp_bw_has_one_qp(rmpp_bw):
    result = rmpp_bw("--qps 2")
    assert result.returncode == 2 and "QP1 alone" in result.stderr
