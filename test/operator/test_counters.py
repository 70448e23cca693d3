"""Counters, telemetry, captures and the command log, each against traffic that is known."""

import json
import re
import subprocess

import pytest

# What each family calls an event, where it has a counter for it.
NAMES = {event: dict(zip(("emu_mlx5", "emu_mlx4", "emu_qedr"), names)) for event, names in {
    "rnr naks received": ("rnr_nak_retry_err", "sq_num_rnr", "rnr_nak_retry_err"),
    "no receive": ("out_of_buffer", "rq_num_rnr", "rnr_naks_sent"),
    "timeouts": ("local_ack_timeout_err", "sq_num_to", "local_ack_timeout_err"),
    "gaps": ("out_of_sequence", "rq_num_oos", "out_of_sequence"),
    "sequence naks received": ("packet_seq_err", "sq_num_oos", "packet_seq_err"),
    "duplicates": ("duplicate_request", "rq_num_dup", "duplicate_request"),
    "access refused": ("req_remote_access_errors", "sq_num_rae", "req_remote_access_errors"),
    "refused access": ("resp_remote_access_errors", "rq_num_rae", "resp_remote_access_errors"),
    "too long": ("resp_local_length_error", "rq_num_lle", "resp_local_length_error"),
    "sends flushed": ("req_cqe_flush_error", "sq_num_wrfe", None),
    "receives flushed": ("resp_cqe_flush_error", "rq_num_wrfe", None),
}.items()}
# No timer runs out by itself, however busy the machine is.
PATIENT = "set timeout 24; "
WRITE = "post write qp0 mr0 mr1; "
POLL = "poll cq0 timeout 60000; "


def events(run, family, device):
    counters = run.counters(f"device {device}")
    return {event: counters[names[family]] for event, names in NAMES.items()
            if names[family] and counters[names[family]]}


@pytest.mark.parametrize("settings, script, requester, responder", [
    (PATIENT, WRITE + POLL, {}, {}),
    (PATIENT + "set rnr-retries 2; ", "post send qp0 mr0; " + POLL,
     {"rnr naks received": 3}, {"no receive": 3}),
    ("set timeout 10; set retries 2; ", "set faults 0 drop 1; " + WRITE + POLL,
     {"timeouts": 3}, {}),
    (PATIENT, "set faults 0 dup 1; " + WRITE + POLL, {}, {"duplicates": 1}),
    (PATIENT, "set faults 0 drop 1; " + WRITE + "sleep 5; set faults 0 off; " + WRITE
     + "poll cq0 count 2 timeout 60000; ", {"sequence naks received": 1}, {"gaps": 1}),
    (PATIENT, "create mr pd1 64 access read; post write qp0 mr0 mr2; " + POLL + WRITE + POLL,
     {"access refused": 1, "sends flushed": 1}, {"refused access": 1}),
    (PATIENT, "post recv qp1 mr1 size 8; post recv qp1 mr1; post send qp0 mr0; " + POLL,
     {}, {"too long": 1, "receives flushed": 1}),
], ids=["clean", "rnr", "silence", "duplicate", "loss", "access", "length"])
def test_each_mishap_counts_where_it_should(pmd, family, settings, script, requester, responder):
    run = pmd.run(f"{settings}{pmd.connected()}{script}show xstats all", "--emu", family)
    for device, expected in enumerate((requester, responder)):
        seen = events(run, family, device)
        if "gaps" in expected:
            seen.pop("duplicates", None)  # after a loss, a slow ACK draws early retries
        assert seen == {event: count for event, count in expected.items() if NAMES[event][family]}


def test_icrc_errors_are_counted(pmd):
    run = pmd.run("set faults 0 corrupt 0.2; set size 64k; start; sleep 50; stop; show xstats all")
    assert run.counters("device 0")["rx_icrc_encapsulated"] == 0
    assert run.counters("device 1")["rx_icrc_encapsulated"] > 0


def test_a_qp_counts_its_own_and_the_port_keeps_the_sum(pmd):
    run = pmd.run(PATIENT + pmd.connected() + "create qp rc pd0 cq0; create qp rc pd1 cq1; "
                  "connect qp2 qp3; " + 2 * (WRITE + POLL) + "post write qp2 mr0 mr1; " + POLL
                  + "show xstats qp1; show xstats qp3; destroy qp1; show xstats 1; "
                  "clear xstats all; show xstats 1")
    writes = [run.counters(*owner)["rx_write_requests"]
              for owner in (["qp1"], ["qp3"], ["device 1", 0], ["device 1", 1])]
    assert writes == [2, 1, 3, 0]


def telemetry(pmd, *queries):
    answers = subprocess.run(["dpdk-telemetry.py"], input="\n".join(queries), text=True,
                             env=pmd.environment, capture_output=True, check=True, timeout=60)
    return [value for line in answers.stdout.splitlines() for value in json.loads(line).values()]


def test_dpdk_telemetry_reads_what_the_api_does(pmd, family):
    (pmd.folder / "data").write_bytes(bytes(1000))
    process = pmd.start_script(
        f"{PATIENT}set rnr-retries 0; send rmpp 0 1 data; {pmd.connected()}post send qp0 mr0; "
        f"{POLL}show xstats 1; sleep 100000", "--emu", family)
    pmd.await_line(process, "Counters of device 1")
    shown = {}
    while not (line := process.stdout.readline()).startswith("testpmd>"):
        name, value = line.split(":")
        shown[name.strip()] = int(value)
    devices, info, counters, absent, malformed = telemetry(
        pmd, "/rdmadev/list", "/rdmadev/info,1", "/rdmadev/xstats,1", "/rdmadev/xstats,2",
        "/rdmadev/xstats,x")
    assert devices == [0, 1]
    assert (info["name"], info["link"]) == (family, "UP")
    assert counters.keys() == shown.keys()
    # The IP hosts go on announcing themselves.
    assert all(name.startswith("net_") for name in shown if counters[name] != shown[name])
    assert counters[NAMES["no receive"][family]] == 1
    assert any(value for name, value in counters.items() if name.startswith("rmpp_"))
    assert "no device 2" in absent["error"] and "give a device" in malformed["error"]


def test_telemetry_has_each_qp_while_traffic_runs(pmd):
    process = pmd.start_script(f"{pmd.connected()}{WRITE}{POLL}start; sleep 100000")
    pmd.await_line(process, "testpmd> sleep")
    qps, = telemetry(pmd, "/rdmadev/qp_list,1")
    *counters, absent = telemetry(pmd, *(f"/rdmadev/qp_xstats,1,{qp}" for qp in (*qps, 1)))
    by_hand, stream = sorted(each["rx_write_requests"] for each in counters)
    assert by_hand == 1 and stream > 1
    assert "no QP 1" in absent["error"]


@pytest.mark.parametrize("pair", ["emu_mlx5", "emu_mlx4", "emu_qedr", "emu_mlx5,link=ib",
                                  "emu_mlx4,link=ib"])
def test_tshark_reads_a_capture_of_just_what_was_asked(pmd, pair):
    pmd.run(f"{PATIENT}{pmd.connected()}{WRITE}{POLL}capture 0 a,b.pcapng; post read qp0 mr0 mr1; "
            f"{POLL}capture 0 off; {WRITE}{POLL}", "--emu", pair).output()
    opcodes = subprocess.run(["tshark", "-r", pmd.folder / "a,b.pcapng", "-T", "fields", "-e",
                              "infiniband.bth.opcode"], capture_output=True, text=True, check=True)
    read_request, read_response_only = "12", "16"
    assert opcodes.stdout.split() == [read_request, read_response_only]


def test_the_log_decodes_each_firmware_command(pmd, family):
    run = pmd.run("create cq 0; set log debug; create cq 0 depth 1000; set log warning; "
                  "create cq 0", "--emu", family)
    size = "max_cqes=0x7ff" if family == "emu_qedr" else "log_(?:cq_)?size=(?:0xa|10)"
    assert len(re.findall(rf"(?i)(?:create|sw2hw)_cq .*{size}\b.* -> ok",
                          run.output() + run.stderr)) == 1
    assert len(re.findall(r"(?i)(?:create|sw2hw)_cq ", run.stdout + run.stderr)) == 1
