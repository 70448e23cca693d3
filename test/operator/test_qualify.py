"""rdmadev-info --qualify, and the emulator that takes a card on from its report."""

import os
import re
import shlex
import shutil
import subprocess

import pytest

REPORT = "rdmadev-report.txt"

# Stands in for the suite and the benchmarks. It obeys the filter, and prints as GoogleTest does.
MOCK = """#!/bin/bash
[[ $0 == *perf ]] && { [ "$1" != send-lat ] || kill -ABRT $$; echo "measured $1"; exit; }
for case in $CASES; do
  [[ "$*:" == *":$case:"* ]] && continue
  echo "[ RUN      ] $case"
  case $case in
    *Crashes*) kill -SEGV $$ ;;
    *Hangs) exec sleep 1000 ;;
    *Fails) echo "[  FAILED  ] $case, where GetParam() = 1 (0 ms)"; status=1 ;;
    *Skips) echo "[  SKIPPED ] $case (0 ms)" ;;
    *Chatters) yes "== model$(printf %200s)" | head -n 25000; echo "[       OK ] $case (0 ms)" ;;
    *) echo "[       OK ] $case (0 ms)" ;;
  esac
done
exit $status
"""


def run_in(folder, *words, **variables):
    return subprocess.run(words, cwd=folder, env={**os.environ, **variables}, text=True,
                          capture_output=True, timeout=600, check=False)


def sections(path):
    return dict(re.findall(r"^== (.*)\n((?:(?: .*)?\n)*)", path.read_text(), re.M))


def settings(report):
    return re.findall(r"^  (\w+\.\w+=\w+)$", sections(report)["model"], re.M)


def replay_spec(output):
    spec, = shlex.split(re.search(r"takes on this card with: --dev (.*)", output)[1])
    return spec


def verdicts(report):
    return dict((case, mark) for mark, case in
                re.findall(r"\[ +(OK|FAILED|SKIPPED) +\] (\S+\.\S+) \(\d+ ms", report.read_text()))


def capabilities(report):
    """What the driver makes of the card, apart from its place and its addresses."""
    rows = dict(re.findall(r"^ +(\w+): +(.*)$", sections(report)["bring-up"], re.M))
    return {name: value for name, value in rows.items()
            if name.startswith(("max_", "fw_", "vendor_", "capabilities", "link_layer",
                                "active_mtu", "allowed_speeds", "trust", "fec"))}


@pytest.fixture
def info(build, tmp_path):
    return lambda *words: run_in(tmp_path, build / "apps/info/rdmadev-info", *words)


@pytest.fixture
def mocked(build, tmp_path):
    """Qualifies a device from a folder in which the other two programs are mocks."""
    shutil.copy(build / "apps/info/rdmadev-info", tmp_path)
    for name in ("rdmadev-conformance", "rdmadev-perf"):
        (tmp_path / name).write_text(MOCK)
        (tmp_path / name).chmod(0o755)

    libraries = ":".join(filter(None, [str(build), os.environ.get("LD_LIBRARY_PATH")]))

    def run(spec, *words, cases="A.Passes"):
        return run_in(tmp_path, tmp_path / "rdmadev-info", "--qualify", "--dev", spec, *words,
                      CASES=cases, LD_LIBRARY_PATH=libraries)
    return run


@pytest.mark.plain_build
def test_every_step_runs_and_is_recorded(info, tmp_path):
    run = info("--qualify", "--dev", "emu_mlx5,model=vf,link=ib")
    report = sections(tmp_path / REPORT)
    assert run.returncode == 0, run.stdout + run.stderr
    assert [name.split()[0] for name in report] == [
        "preflight", "bring-up", "model", "conformance", *["benchmark"] * 5, "summary"]
    assert re.search(r"INIT_HCA .* -> ok", report["bring-up"])
    assert "self-test atomic: passed" in report["bring-up"]
    passed = list(verdicts(tmp_path / REPORT).values())
    assert len(passed) > 100 and f"({len(passed)} passed, 0 failed, 0 skipped)" in report["summary"]
    assert "65536" in report["benchmark write-bw --size 64K"]


@pytest.mark.parametrize("keys", ["model=cx4lx,issi=0,mtu=1500", "model=cx6dx,bf=0,umr=limited",
                                  "model=vf", "model=vf,link=ib"])
def test_a_replay_describes_itself_as_the_card_did(mocked, tmp_path, keys):
    card, replay, other = (tmp_path / name for name in ("a card's, saved", "replay", "other"))
    spec = replay_spec(mocked(f"emu_mlx5,{keys}", "--report", card).stdout)
    card.write_bytes(card.read_bytes().replace(b"\n", b"\r\n"))
    mocked(spec, "--report", replay)
    mocked("emu_mlx5", "--report", other)
    assert settings(card) == settings(replay) != settings(other)
    assert capabilities(card) == capabilities(replay) != capabilities(other)


def test_a_replay_has_the_cards_registers_for_priorities_and_fec(mocked, info, tmp_path):
    (tmp_path / "card").write_text("qcam.qpts=0\npplm.fec_override_cap_100g=0x3\n")
    spec = replay_spec(mocked("emu_mlx5,model_file=card").stdout)
    assert "needs the registers QPTS" in info("--dev", f"{spec},trust=dscp").stderr
    assert re.search(r"active_fec: +baser", info("--dev", f"{spec},fec=baser").stdout)


@pytest.mark.parametrize("words", [["--qualify"], ["--report"], ["--report", f"./{REPORT}"]])
def test_a_replay_does_not_write_over_its_model(info, tmp_path, words):
    (tmp_path / REPORT).write_text("function.device_id=0x1015\n")
    run = info(*words, "--dev", f"emu_mlx5, model_file = [{REPORT}]")
    assert run.returncode == 2 and "give --report another name" in run.stderr
    assert (tmp_path / REPORT).read_text() == "function.device_id=0x1015\n"


def test_a_failed_bring_up_leaves_a_model_and_ends_nothing(mocked, info, tmp_path):
    run = mocked("emu_mlx5,model=cx7,fail=init_hca")
    assert run.returncode == 1 and "bring-up: FAILED" in run.stdout
    assert re.search(r"^  FAILED: .*INIT_HCA failed", run.stdout, re.M)
    assert "benchmark read-bw --size 64K --verify: passed" in run.stdout
    assert re.search(r"INIT_HCA failed.*syndrome", sections(tmp_path / REPORT)["bring-up"])
    assert re.search(r"fw_ver: +28\.", info("--dev", replay_spec(run.stdout)).stdout)


def test_it_goes_on_after_a_crash(mocked, info, tmp_path):
    run = mocked("emu_mlx5", cases="A.Fails A.Crashes B/A.Passes/0 A.Chatters A.Skips")
    summary = sections(tmp_path / REPORT)["summary"]
    assert run.returncode == 1
    for line in ("(2 passed, 2 failed, 1 skipped)", "failed: A.Fails\n",
                 "failed: A.Crashes (it crashed: Segmentation fault)",
                 "send-lat --size 8: FAILED: it crashed: Aborted", "write-bw --size 8: passed"):
        assert line in summary and line in run.stdout
    assert info("--dev", replay_spec(run.stdout)).returncode == 0


@pytest.mark.long
def test_it_goes_on_after_a_hang(mocked):
    run = mocked("emu_mlx5,stall=boot", "--timeout", "10", cases="A.Hangs A.Passes")
    for line in ("bring-up: FAILED: it hung for 10 s, and was killed", "(1 passed, 1 failed,",
                 "A.Hangs (it hung for 10 s", "write-bw --size 8: passed"):
        assert line in run.stdout


@pytest.mark.parametrize("cases, verdict", [
    (" ".join(f"A.Crashes{number}" for number in range(20)), "given up after 8"),
    ("A.Skips", "no case passed")])
def test_a_suite_that_gets_nowhere_has_failed(mocked, cases, verdict):
    assert f"conformance: FAILED: {verdict}" in mocked("emu_mlx5", cases=cases).stdout


def test_a_missing_program_is_a_failed_step(mocked, tmp_path):
    (tmp_path / "rdmadev-conformance").unlink()
    assert re.search(r"conformance: FAILED.*\n.*cannot run", mocked("emu_mlx5").stdout)
    assert "cannot run" in sections(tmp_path / REPORT)["conformance"]


def test_a_report_without_a_model_is_not_replayed(mocked, info):
    assert "takes on" not in mocked("emu_mlx4").stdout
    run = info("--dev", f"emu_mlx5,model_file={REPORT}")
    assert run.returncode == 1 and "holds no model" in run.stderr


@pytest.mark.parametrize("words, status, cause", [
    ([], 2, "takes one --dev"),
    (["--dev", "emu_mlx5", "--dev", "emu_mlx4"], 2, "takes one --dev"),
    (["--dev", "emu_mlx5", "--timeout", "0"], 2, "--timeout"),
    (["--dev", "emu_mlx5", "--report", "absent/report"], 1, "No such file"),
    (["--dev", "emu_mlx5", "--report", "/dev/full"], 1, "No space")])
def test_a_mistake_is_named(info, words, status, cause):
    run = info("--qualify", *words)
    assert run.returncode == status and cause in run.stderr


@pytest.mark.long
@pytest.mark.parametrize("card", ["mlx5:vfio,model=cx4lx", "mlx5-ib:vfio,model=vf"])
def test_the_round_trip_from_a_card_behind_vfio(guest, build, card):
    run = guest.run("mount -t tmpfs none /usr/lib/x86_64-linux-gnu/dpdk/pmds-*; "
                    "rdmadev-info --qualify --dev $HCA0", card, timeout=1800)
    again = run_in(run.folder, build / "apps/info/rdmadev-info", "--qualify", "--report", "replay",
                   "--dev", replay_spec(run.output()))
    assert again.returncode == 0, again.stdout
    original, replay = run.folder / REPORT, run.folder / "replay"
    assert "MMIO" in sections(original)["bring-up"] and "function.device_id=0x1017" not in settings(
        original)
    assert settings(original) == settings(replay)
    assert capabilities(original) == capabilities(replay)
    assert verdicts(original) == verdicts(replay) and len(verdicts(replay)) > 100
