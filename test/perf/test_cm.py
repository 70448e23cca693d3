"""rdmadev-perf through the connection manager."""

import subprocess

import pytest

LOOPBACK = "--dev emu_mlx5,ip=192.0.2.1/24"
FAULTS = "--faults drop=0.05,dup=0.05,reorder=0.05,seed=1"


def verified(perf, words):
    result = perf.run(words + " --verify --json").result()
    assert result["verified"] is True and result["errors"] == 0
    return result


@pytest.mark.parametrize("words", [
    "write-bw", "send-bw --ud --qps 3", "read-lat --qps 70 --idle-qps 70 --mtu 512",
    "send-bw --srq basic --bidir --lcores 2 --size 100", f"write-bw --qps 20 --size 9 {FAULTS}",
    "send-lat --ud --all-sizes --dev emu_mlx5,ip=2001:db8::1/64"])
def test_cm_connects_every_form_of_run(perf, words):
    assert perf.run(f"{words} --cm --iters 100 --verify").status == 0


@pytest.mark.parametrize("words, requests", [
    ("write-bw", 0), ("write-bw --cm --qps 3", 3), ("connect-rate", 50 + 16)])
def test_handshakes_are_on_the_wire(perf, tmp_path, words, requests):
    server, port = perf.listen(f"{words} --iters 50")
    client = perf.run(f"{words} --iters 50 --peer 127.0.0.1 --port {port}",
                      "--dev", f"{perf.device('client')},capture={tmp_path}/wire")
    assert (client.status, perf.finish(server).status) == (0, 0), client.stderr
    qps = subprocess.run(["tshark", "-r", tmp_path / "wire", "-T", "fields",
                          "-e", "infiniband.cm.req.localqpn"],
                         capture_output=True, text=True, check=True).stdout
    assert len(set(qps.split())) == requests


@pytest.mark.parametrize("words", [
    "", FAULTS, "--size 0 --depth 1", f"{LOOPBACK} --lcores 2 --size 5000"])
def test_connect_rate(perf, words):
    result = verified(perf, f"connect-rate --iters 200 {words}")
    assert result["iters"] == 200
    assert result["connections_per_s"] == pytest.approx(200 / result["seconds"])


def test_ten_thousand_connections_stay_open_together(perf):
    assert verified(perf, "connect-rate --iters 10000")["iters"] == 10000


@pytest.mark.parametrize("words, message", [
    ("send-bw --cm --srq xrc", "RC and UD QPs"),
    ("wire-bw --cm", "RC and UD QPs"),
    ("connect-rate --duration 1", "do not apply"),
    ("connect-rate --iters 48001", "48000 at most"),
    ("write-bw --cm --dev emu_mlx5,link=ib", "no subnet manager")])
def test_what_cannot_run_is_named(perf, words, message):
    assert message in perf.run(words).error()
