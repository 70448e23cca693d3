"""Programs on a fabric of several members, and what rdmadev-fabric does to them."""

import contextlib
import json
import os
import re
import signal
import subprocess

import pytest
from launcher import Run

pytestmark = pytest.mark.plain_build

FAMILIES = ["mlx5", "mlx4", "qedr"]


def start_endless_pings(fabric, *options):
    server = fabric.start("rping -s -V", *options).until_it_says("listening on port")
    client = fabric.start("rping -c -V -a 192.0.2.1", *options).until_it_says("the device is")
    fabric.await_more(client, 2, "received_packets", 50)
    return server, client


def test_each_process_of_a_run_is_a_member(fabric):
    script = """for n in 1 2 3; do rping -s & done; wait"""
    run = fabric.start(["setsid", "sh", "-c", script])
    run.until(lambda: run.text().count("listening on port") == 3)
    members = fabric.operate("list")
    try:
        assert [row["addresses"] for row in members] == [[f"192.0.2.{n}"] for n in (1, 2, 3)]
        assert {row["command"] for row in members} == {"rping"}
        for family, row in zip(FAMILIES, members):
            client = f"rping -c -V -C 2 -a {row['addresses'][0]}"
            fabric.start(client, "--dev", f"emu_{family}").output()
    finally:
        for row in members:
            with contextlib.suppress(ProcessLookupError):
                os.kill(row["process"], signal.SIGTERM)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_peer_of_a_killed_member_is_disconnected(fabric, family):
    server, client = start_endless_pings(fabric, "--dev", f"emu_{family}")
    client.process.kill()
    server.status()
    assert "server DISCONNECT EVENT" in server.text()


def test_each_kind_of_fault_costs_retries_and_no_data(fabric):
    _, client = start_endless_pings(fabric)
    for words in ("--loss 0.05", "1 --corrupt 0.05", "192.0.2.2 1 --reorder 0.2 --duplicate 0.2"):
        fabric.operate("faults --clear")
        assert len(fabric.operate(f"faults {words} --seed 3")) == 1
        fabric.await_more(client, 2, "retries", 2)
    assert fabric.operate("faults")[0]["members"] == [1, 2]
    assert fabric.operate("faults 2 1 --delay-ms 0.5")[0]["reorder"] == 0
    fabric.await_more(client, 2, "received_packets", 50)
    assert fabric.count(2, "errors") == 0


def test_a_capture_has_every_packet_between_all_members(fabric, tmp_path):
    fabric.start("rping -s -P").until_it_says("listening on port")
    file = tmp_path / "all.pcapng"
    capture = Run([*fabric.tool, "capture", file], tmp_path / "capture.log")
    fabric.runs.append(capture)
    capture.until_it_says("capturing")
    for address in ("192.0.2.5", "192.0.2.6"):
        fabric.start("rping -c -C 4 -a 192.0.2.1", "--address", address).output()
    capture.process.send_signal(signal.SIGINT)
    capture.output()
    reads = subprocess.check_output(
        ["tshark", "-r", file, "-Y", "infiniband.bth.opcode == 12", "-T", "fields", "-e", "ip.dst",
         "-e", "infiniband.bth.psn"], text=True, stderr=subprocess.DEVNULL)
    assert sorted(line.split()[0] for line in set(reads.splitlines())) == (
        4 * ["192.0.2.5"] + 4 * ["192.0.2.6"])


def test_a_target_serves_eight_hosts_while_one_is_stopped_and_one_cut_off(fabric, build, tmp_path):
    def start(member, *words):
        device = f"emu_{FAMILIES[member % 3]},fabric={fabric.path},end={member - 1}"
        fabric.runs.append(Run([build / "apps/nvmf/rdmadev-nvmf", *words, "--dev",
                                f"{device},ip=192.0.2.{member}/24"], tmp_path / f"{member}.log"))
        return fabric.runs[-1]

    nqn = "nqn.2026-01.com.example:shared"
    config = tmp_path / "target.ini"
    config.write_text(f"[subsystem]\nnqn = {nqn}\nallow_any_host = yes\n"
                      + 8 * "[namespace]\nram = 1M\n")
    fabric.path.mkdir(mode=0o700)
    target = start(1, "serve", "--config", config).until_it_says("listening")
    # The delay keeps the hosts busy until it is lifted.
    fabric.operate("faults --delay-ms 20")
    hosts = {member: start(member, "bench", "--peer", "192.0.2.1", "--nqn", nqn, "--nsid",
                           str(member - 1), "--rw", "randrw", "--depth", "8", "--verify", "--json",
                           "--ios", "4000") for member in range(2, 10)}
    for member, host in hosts.items():
        fabric.await_more(host, member, "received_packets", 100)

    hosts[2].process.send_signal(signal.SIGSTOP)
    fabric.operate("partition 3")
    for member in range(4, 10):
        fabric.await_more(hosts[member], member, "received_packets", 50)
    target.until(lambda: fabric.count(1, "discards") + fabric.count(3, "discards") > 0)
    fabric.operate("heal")
    hosts[2].process.send_signal(signal.SIGCONT)
    for member in (2, 3):
        fabric.await_more(hosts[member], member, "received_packets", 100)

    fabric.operate("faults --clear")
    for host in hosts.values():
        result = json.loads(host.output().splitlines()[-1])
        assert (result["ios"], result["errors"]) == (4000, 0) and result["verified_ios"] > 1000


def test_four_infiniband_members_come_up_under_opensm_and_connect(fabric, tmp_path):
    on_ib = ("--link", "ib", "--wait-active")
    fabric.start(f"env OSM_TMP_DIR={tmp_path} OSM_CACHE_DIR={tmp_path} opensm --log_file "
                 f"{tmp_path}/opensm.log", "--link", "ib").until_it_says("the device is")
    servers = [fabric.start("ibping -S", *on_ib, "--dev", f"emu_{family}")
               .until_it_says("the device is") for family in ("mlx5", "mlx4")]
    for text in fabric.pair_by_socket("ibv_rc_pingpong -c -n 20", *on_ib):
        assert "20 iters in" in text
    servers[0].until(lambda: [row["addresses"][0] != "lid 0"
                              for row in fabric.operate("list")] == 3 * [True])
    topology = fabric.start("ibnetdiscover", *on_ib).output()
    assert len(re.findall(r'^Switch\s+250 .*"rdmadev fabric"', topology, re.MULTILINE)) == 1
    assert re.findall(r'^\[(\d+)\]\s+"H-', topology, re.MULTILINE) == ["1", "2", "3", "4"]
    switch_lid = re.search(r"base port 0 lid (\d+)", topology)[1]
    counters = fabric.start(f"perfquery -x {switch_lid} 1", *on_ib).output()
    assert int(re.search(r"PortRcvPkts:\.+(\d+)", counters)[1]) > 250
    routes = fabric.start("ibroute -D 0,1", *on_ib).output()
    assert {"001", "002", "003", "004"} <= set(re.findall(r"^0x\w+ (\d+) :", routes, re.MULTILINE))


@pytest.mark.parametrize("words, status, cause", [
    ("link 0 down", 1, "'0' is no member"),
    ("link 1 sideways", 2, "sideways"),
    ("partition 198.51.100.1", 1, "is no member"),
    ("faults --loss 2", 2, "--loss"),
    ("faults --loss nan", 2, "'nan' is not a number from 0 to 1"),
    ("faults --seed 7", 1, "--seed needs the faults"),
    ("capture file --count 0", 2, "not in range 1 to"),
    ("capture /no/such/file", 1, "/no/such/file")])
def test_a_mistake_is_named(fabric, words, status, cause):
    fabric.start("sleep 600").until_it_says("the device is")
    result = subprocess.run([*fabric.tool, *words.split()], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (status, "") and cause in result.stderr


def test_a_capture_that_cannot_be_written_fails(fabric):
    fabric.start("sleep 600").until_it_says("the device is")
    result = subprocess.run([*fabric.tool, "capture", "/dev/full"], capture_output=True, text=True,
                            timeout=60)
    assert result.returncode == 1 and "No space left" in result.stderr


def test_settings_end_with_the_fabrics_last_program(fabric):
    holder = fabric.start("sleep 600").until_it_says("the device is")
    fabric.operate("link 2 down")
    assert "PORT_DOWN" in fabric.start("ibv_devinfo").output()
    holder.process.kill()
    holder.status()
    result = subprocess.run([*fabric.tool, "list"], capture_output=True, text=True)
    assert result.returncode == 1 and "nothing runs on the fabric" in result.stderr
    assert "PORT_ACTIVE" in fabric.start("ibv_devinfo", "--address", "192.0.2.2").output()
