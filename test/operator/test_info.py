"""rdmadev-info, on emulators and on a card behind VFIO."""

import json
import re
import subprocess

import pytest

PASSED = [f"self-test {name}: passed" for name in ("write", "read", "send", "atomic")]


@pytest.fixture
def info(build, tmp_path):
    def run(*words):
        return subprocess.run([build / "apps/info/rdmadev-info", *words], cwd=tmp_path, text=True,
                              capture_output=True, timeout=120, check=False)
    return run


def test_it_lists_and_describes(info, family):
    assert re.search(rf"^{family} +{family[4:]}$", info("--list").stdout, re.M)
    run = info("--dev", f"{family},ip=192.0.2.7/24,mtu=1500")
    rows = dict(re.findall(r"^ *(\S+): +(.*)$", run.stdout, re.M))
    assert (run.returncode, rows["hca_id"], rows["state"], rows["active_mtu"]) == (
        0, family, "PORT_ACTIVE (4)", "1024")
    assert "192.0.2.7, RoCE v2" in run.stdout and "SRQ" in rows["capabilities"]
    assert ("XRC" in rows["capabilities"]) == (family != "emu_qedr")
    assert ("INDIRECT_MR" in rows["capabilities"]) == (family == "emu_mlx5")
    assert (int(rows["max_mr_ranges"]) != 0) == (family == "emu_mlx5")


def test_it_shows_the_ports_settings_and_pause_counters(info):
    run = info("--dev", "emu_mlx5,pfc=[3,4],trust=dscp,dscp_map=[26:4,63:0],speed=25000,fec=off")
    assert dict(re.findall(r"^ *(\S+): +(.*)$", run.stdout, re.M)).items() >= {
        "speed": "25000 Mb/s", "allowed_speeds": "25000", "autoneg": "on", "fec": "off",
        "active_fec": "off", "pfc": "3,4", "global_pause": "off", "trust": "dscp",
        "dscp_map": "0-7:0 8-15:1 16-23:2 24-25:3 26:4 27-31:3 32-39:4 40-47:5 48-55:6 56-62:7 "
                    "63:0",
        "rx_pause_ctrl_phy": "0", "rx_prio0-7_pause": "0 0 0 0 0 0 0 0"}.items()


@pytest.mark.parametrize("spec", ["emu_mlx5,mac=02:00:00:00:00:07", "emu_mlx4,link=ib"])
def test_json_has_a_key_for_each_row(info, spec):
    rows = dict(re.findall(r"^ *(\S+): +(.*)$", info("--dev", spec).stdout, re.M))
    device, = json.loads(info("--json", "--dev", spec).stdout)["devices"]
    assert list(device) == [name.replace("0-7", "") for name in rows] + ["gids"]
    numbers = {name: int(text) for name, text in rows.items() if text.isdigit()}
    assert len(numbers) > 15 and device.items() >= numbers.items()
    assert device["capabilities"] == rows["capabilities"].split()


def test_json_gives_values_and_not_their_text(info):
    run = info("--log-level=lib.rdmadev:debug", "--", "--json", "--dev",
               "emu_mlx5,ip=192.0.2.7/24,pfc=[3,4],dscp_map=26:5,speed=25000,bf=0")
    device, = json.loads(run.stdout)["devices"]
    assert device.items() >= {
        "vendor_id": 0x15b3, "state": "PORT_ACTIVE", "speed": 25000,
        "allowed_speeds": [25000], "autoneg": True, "pfc": {"rx": [3, 4], "tx": [3, 4]},
        "global_pause": {"rx": False, "tx": False}, "rx_prio_pause": [0] * 8,
        "dscp_map": [5 if dscp == 26 else dscp // 8 for dscp in range(64)]}.items()
    assert device["blueflame"]["max_bytes"] == 0 and device["blueflame"]["why_not"]
    assert device["gids"][0] == {"index": 0, "gid": "192.0.2.7", "roce_version": 2}


def test_json_is_whole_whatever_fails(info, build, monkeypatch, tmp_path):
    run = subprocess.run([build / "apps/info/rdmadev-info", "--json", "--dev", b'emu_"\\\xff',
                          "--dev", "emu_mlx5"], capture_output=True, timeout=120, check=False)
    document = json.loads(run.stdout)
    assert run.returncode == 1 and document["errors"][0]["dev"] == 'emu_"\\\ufffd'
    assert [device["hca_id"] for device in document["devices"]] == ["emu_mlx5"]
    monkeypatch.setenv("RDMADEV_FIRMWARE", str(tmp_path))
    assert json.loads(info("--json").stdout)["devices"]
    assert {"hca_id": "emu_qedr", "driver": "qedr"} in json.loads(
        info("--list", "--json").stdout)["devices"]


def test_with_no_options_it_needs_no_firmware_file(info, monkeypatch, tmp_path):
    monkeypatch.setenv("RDMADEV_FIRMWARE", str(tmp_path))
    run = info()
    assert run.returncode == 0 and "max_qp" in run.stdout, run.stderr


def test_a_device_that_fails_does_not_hide_the_next(info):
    run = info("--dev", "emu_none", "--dev", "emu_mlx5")
    assert run.returncode == 1 and "emu_none" in run.stderr and "max_qp" in run.stdout


def test_a_report_has_capabilities_tests_and_commands(info, tmp_path, family):
    assert info("--dev", family, "--report").returncode == 0
    report = (tmp_path / "rdmadev-report.txt").read_text()
    for part in ("memlock", "max_qp_wr", *PASSED):
        assert part in report
    assert re.search(r"(?i)(init_hca|pf_start) .* -> ok", report)


def test_a_report_keeps_the_command_that_failed(info, tmp_path):
    run = info("--dev", "emu_mlx5,fail=create_qp", "--report", "bug.txt")
    report = (tmp_path / "bug.txt").read_text()
    assert run.returncode == 1 and "self-test write: FAILED" in report
    assert re.search(r"(?i)create_qp .*qpc.cqn_snd.* -> .*syndrome", report)


def test_a_report_that_cannot_be_written_says_so(info):
    for path, cause in (("absent/report", "No such file"), ("/dev/full", "No space")):
        run = info("--dev", "emu_mlx5", "--report", path)
        assert run.returncode == 1 and cause in run.stderr


def mended(damage):
    """Prints the findings, runs their remedies as they stand, and checks again."""
    return f"""{damage}
        sudo() {{ "$@"; }}
        rdmadev-info --check >findings && exit 1
        cat findings
        eval "$(sed -n 's/^ *mend: //p' findings)" >&2
        rdmadev-info --check >&2"""


DEVICE = "/sys/bus/pci/devices/$HCA0"
HUGEPAGES = "/sys/devices/system/node/node{}/hugepages/hugepages-2048kB/nr_hugepages"
DAMAGE = {
    "driver": f"echo $HCA0 >{DEVICE}/driver/unbind",
    "hugepages": "echo 0 >/proc/sys/vm/nr_hugepages",
    "NUMA": f"echo 1 >{DEVICE}/numa_node; echo 0 >{HUGEPAGES.format(1)}; "
            f"echo 128 >{HUGEPAGES.format(0)}; taskset -cp 0 $$",
}


@pytest.fixture(scope="module")
def machine(guest):
    return guest.run_steps({
        "prepare": "mount -t tmpfs none /usr/lib/x86_64-linux-gnu/dpdk/pmds-*",
        "list": 'rdmadev-info --list | grep "^$HCA0 *mlx5$"',
        "ready": "rdmadev-info --check",
        "report": "rdmadev-info --report",
        "user": "cp $(command -v rdmadev-info) $(ldd $(command -v rdmadev-info) | "
                "grep -o '/[^ ]*librdmadev[^ ]*') /tmp; ulimit -l 64; LD_LIBRARY_PATH=/tmp "
                "setpriv --reuid 1000 /tmp/rdmadev-info --check",
        **{topic: mended(damage) for topic, damage in DAMAGE.items()},
    }, "mlx5:vfio", options=["--numa-nodes=2", "--memory=3072"], timeout=600)


def problems(text):
    return set(re.findall(r"PROBLEM +(\w+)", text))


def test_a_card_that_is_ready(machine):
    machine["list"].output()
    assert re.findall(r"ok +(\w+)", machine["ready"].output())[:6] == [
        "memlock", "hugepages", "IOMMU", "group", "driver", "permissions"]
    machine["report"].output()
    report = (machine.folder / "rdmadev-report.txt").read_text()
    assert all(line in report for line in PASSED) and "MMIO" in report


def test_a_user_without_rights(machine):
    step = machine["user"]
    assert (step.status, problems(step.stdout)) == (1, {"memlock", "permissions"}), step.stderr
    assert re.search(r"mend: sudo chown 1000 /dev/vfio/\d+", step.stdout)


@pytest.mark.parametrize("topic", DAMAGE)
def test_each_remedy_mends_its_problem(machine, topic):
    assert problems(machine[topic].output()) == {topic}


def test_from_the_kernels_driver_and_back(guest):
    run = guest.run_steps({
        "prepare": "mount -t tmpfs none /usr/lib/x86_64-linux-gnu/dpdk/pmds-*",
        "check": "rdmadev-info --check --dev $HCA1",
        "unchanged": "ibv_devinfo -d $HCA1_IBDEV",
        "use": "dpdk-devbind.py --bind vfio-pci $HCA1; "
               "rdmadev-perf write-bw --dev $HCA1 --iters 20 --verify",
        "back": "dpdk-devbind.py --bind mlx5_core $HCA1; "
                "ibv_devinfo -d $(ls /sys/bus/pci/devices/$HCA1/infiniband)",
    }, "mlx5-ib:vfio", "mlx5-ib:kernel")
    assert problems(run["check"].stdout) == {"driver"} and "mlx5_core" in run["check"].stdout
    run["use"].output()
    assert "4119" in run["unchanged"].output() and "4119" in run["back"].output()


def test_the_self_test_fails_if_the_card_keeps_a_queue(info, tmp_path):
    run = info("--dev", "emu_mlx5,fail=destroy_cq:1", "--report", "bug.txt")
    assert run.returncode == 1 and "self-test write: FAILED" in (tmp_path / "bug.txt").read_text()
