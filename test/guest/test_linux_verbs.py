"""Linux and rdma-core's own tests use the emulator's SRQs, XRC, UD, UC, atomics and windows."""

import re

import pytest
import rdma_core_suite

MODULES = ["mr", "tag_matching", "atomic", "qpex", "cq", "cqex", "cq_events", "relaxed_ordering"]

# Parts of the names of the suite's tests. libmlx5 connects a tag list's own QP by LID, so tag
# matching runs on InfiniBand alone.
SELECTED = {
    "mlx5-ib": ["test_mr.", "test_tag_matching.", "test_atomic.", "xrc", "bind_mw", "resize_cq",
                "cq_events"],
    "mlx5": ["MWTest", "xrc_send_imm", "ud_send_imm"],
    "mlx4-ib": ["test_mr.", "test_atomic.", "resize_cq", "cq_events"],
    "mlx4": ["MWTest"],
}

# Each has the option for a GID index, its other options, and what it prints when it has finished.
PROGRAMS = {
    "ibv_srq_pingpong": ("-g", "-q 4 -n 100 -e -c", "100 iters in"),
    "ibv_xsrq_pingpong": ("-g", "-n 100 -e", "success"),
    "ibv_ud_pingpong": ("-g", "-n 100 -s 1000 -e -c", "100 iters in"),
    "ibv_uc_pingpong": ("-g", "-n 100 -e -c", "100 iters in"),
    "ib_atomic_bw": ("-x", "-n 100 -F", "MsgRate"),
}


def both_ends(program, kind):
    gid_option, options, _ = PROGRAMS[program]
    if not kind.endswith("-ib"):
        options += f" {gid_option} 0"
    return f"""
        {program} -d $HCA0_IBDEV {options} &
        until ss -ltnH sport 18515 | grep -q .; do kill -0 $!; sleep 0.1; done
        {program} -d $HCA1_IBDEV {options} 127.0.0.1
        wait $!"""


@pytest.fixture(scope="module", params=[
    pytest.param(kind, marks=[pytest.mark.long] if "mlx4" in kind else []) for kind in SELECTED])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def run(guest, kind, tmp_path_factory):
    suite = tmp_path_factory.mktemp("rdma-core")
    rdma_core_suite.unpack(suite, lambda module: module in MODULES)
    steps = {program: both_ends(program, kind) for program in PROGRAMS}
    selection = " ".join(f"-k {part}" for part in SELECTED[kind])
    steps["suite"] = f"/usr/bin/python3 {suite}/run_tests.py -v --dev $HCA0_IBDEV {selection} 2>&1"
    return guest.run_steps(steps, f"{kind}:kernel,log=hca0.log", f"{kind}:kernel",
                           options=["--share", suite], step_timeout=240)


@pytest.mark.parametrize("program", PROGRAMS)
def test_program_passes_between_two_cards(run, program):
    output = run[program].output()
    assert PROGRAMS[program][2] in output
    assert "invalid data" not in output


def test_rdma_core_suite_passes(run, kind):
    results = rdma_core_suite.results(run["suite"].output())
    passed = [name for name, result in results.items() if result == "ok"]
    assert [part for part in SELECTED[kind] if not any(part in name for name in passed)] == []
    skipped = results.keys() - passed
    assert [name for name in skipped if not re.search("DeviceMemory|DmaBuf", name)] == []


def test_linux_changes_keys_by_work_request(run, kind):
    log = (run.folder / "hca0.log").read_text()
    wqe = (r"bind_mw .* bind\.flags2=0x80000000 " if "mlx4" in kind
           else r"umr .* mkc\.log_page_size=.* data0\.addr=")
    assert re.search(f"^wqe {wqe}", log, re.MULTILINE)


def test_kernel_has_no_complaint(run):
    complaints = re.findall(r"^<[0-4]>.*(?:mlx[45]|infiniband|WARNING).*", run.kernel_log,
                            re.MULTILINE)
    # The suite asks for a CQ that is too small for its entries, and mlx4_en starts with warnings.
    expected = r"too many outstanding CQEs|Using \d+ [RT]X rings|Initializing port"
    assert [line for line in complaints if not re.search(expected, line)] == []
