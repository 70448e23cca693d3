"""rdmadev-nvmf as a user runs it, on emulated devices."""

import json
import os
import signal
import socket
import subprocess
import uuid

import pytest

NQN = "nqn.2026-01.com.example:disk"


@pytest.fixture
def program(build):
    return build / "apps/nvmf/rdmadev-nvmf"


@pytest.fixture
def nvmf(program, tmp_path):
    return lambda *words: subprocess.run([program, *words], capture_output=True, text=True,
                                         cwd=tmp_path, timeout=120, check=False)


def output_of(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("device, link, rw, size", [("emu_mlx5", "fabric", "randread", 4096),
                                                    ("emu_mlx5", "memif", "rw", 1 << 20),
                                                    ("emu_mlx4", "fabric", "randwrite", 512),
                                                    ("emu_qedr", "fabric", "randwrite", 65536)])
def test_bench_verifies_its_own_target(nvmf, device, link, rw, size):
    report = json.loads(output_of(nvmf("bench", "--emu", device, "--via", link, "--rw", rw,
                                       "--bs", str(size), "--depth=2", "--queues=2", "--size=4M",
                                       "--ios=40", "--verify", "--json")))
    assert (report["ios"], report["errors"], report["link"]) == (40, 0, link)
    assert report["verified_ios"] > 0 and report["iops"] > 0
    assert 0 < report["p50_us"] <= report["p99_us"]


def test_a_disk_never_gets_the_log(build, tmp_path):
    disk = tmp_path / "disk"
    disk.write_bytes(bytes(4096))
    subprocess.run(["sh", "-c", '"$@" <&- >&- 2>&-', "sh", build / "apps/nvmf/rdmadev-nvmf",
                    "serve", "--check", "--nqn", NQN, "--file", disk], check=True)
    assert disk.read_bytes() == bytes(4096)


def test_the_sample_reads_the_same_however_it_is_saved(nvmf, repository, tmp_path):
    def listing(text):
        (tmp_path / "saved.ini").write_bytes(text.encode())
        lines = output_of(nvmf("serve", "--check", "--config", "saved.ini")).splitlines()
        return [line.partition(", uuid")[0] for line in lines]

    sample = (repository / "config/nvmf.ini").read_text()
    assert "  namespace 1: RAM, 8192 blocks of 4096 bytes" in listing(sample)
    assert listing(sample) == listing("\ufeff" + sample.replace("\n", " \r\n\r\n\t")
                                      .replace("[namespace]", "[Namespace]")
                                      .replace("ram = ", "RAM=\u00a0"))


@pytest.mark.parametrize("text, cause", [
    ("", "has no [subsystem]"),
    ("[subsystem]\n[namespace]\nram=1M", "bad.ini:1: this [subsystem] has no nqn"),
    ("[subsystem]\nnqn=nqn.a\nallow_hosts=b", "bad.ini:3: [subsystem] has no key 'allow_hosts'"),
    ("[subsystem]\nnqn=nqn.a\n[namespace]\nram=lots", "bad.ini:4: 'lots' is not a size"),
    ("[subsystem]\nnqn=nqn.a\n[namespace]\nfile=absent", "absent: No such file"),
    ("[subsystem]\nnqn=nqn.a\nallow_host=192.0.2.2", "bad.ini:3: '192.0.2.2' is not one NQN"),
    ("[subsystem]\nnqn=nqn.a;note", "bad.ini:2: 'nqn.a;note' is not one NQN"),
    ("[subsystem]\nnqn=nqn.a\n[namespace]\nfile='my #1'", "my #1: No such file"),
    ("[subsystem]\nnqn=nqn.a\ncontroller_ids=9-1", "bad.ini:3: '9-1' is not a range"),
    ("[subsystem]\nnqn=nqn.a" + 2 * "\n[namespace]\nfile=bad.ini", "is in two namespaces"),
    ("[subsystem]\nnqn=nqn.a\nallow_any_host=yes\nallow_host=nqn.b", "bad.ini:4: allow_any_host"),
])
def test_a_bad_configuration_names_the_cause(nvmf, tmp_path, text, cause):
    (tmp_path / "bad.ini").write_text(text)
    result = nvmf("serve", "--check", "--config", "bad.ini")
    assert result.returncode != 0 and cause in result.stderr


def test_the_listing_says_who_may_connect(nvmf):
    def heading(*words):
        return output_of(nvmf("serve", "--check", "--nqn", NQN, "--ram=1M", *words)).split("\n")[0]

    assert heading("--allow-any-host") == f"{NQN}, for any host"
    assert heading("--allow-host", "nqn.b") == NQN
    assert all(words in heading() for words in (
        "for no host", "allow_host", "allow_any_host = yes", "--allow-host", "--allow-any-host"))


def test_memory_is_checked_as_a_sum(nvmf, tmp_path):
    def refusal(*words):
        result = nvmf(*words)
        assert result.returncode == 1
        return result.stderr

    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    (tmp_path / "big.ini").write_text("".join(
        f"[subsystem]\nnqn = nqn.{name}\n[namespace]\nram = {installed * 2 // 5}\n"
        for name in "abc"))
    assert "the RAM namespaces need" in refusal("serve", "--check", "--config", "big.ini")

    cpu = min(os.sched_getaffinity(0))
    serve = ["--", "serve", "--dev", "emu_mlx5,ip=192.0.2.1/24", "--nqn", NQN]
    assert "the RAM namespaces and the buffers of 8 lcores need" in refusal(
        f"--lcores=(0-7)@{cpu}", *serve, f"--ram={installed - (200 << 20)}")
    assert "the buffers of 8 lcores need 325 MiB in all, which the EAL" in refusal(
        f"--lcores=(0-7)@{cpu}", "--no-huge", "-m", "128", *serve, "--ram=1M")


def ask_telemetry(path, command):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(str(path))
        limit = json.loads(connection.recv(1024))["max_output_len"]
        connection.send(command.encode())
        return json.loads(connection.recv(limit))[command.partition(",")[0]]


@pytest.mark.parametrize("family", ["mlx5", "mlx4", "qedr"])
def test_two_lcores_serve_a_file_and_count(program, nvmf, tmp_path, family):
    def device(host, role):
        return (f"emu_{family},ip=192.0.2.{host}/24,mac=02:00:00:00:00:0{host},"
                f"port=[net_memif0,role={role},socket={cable}]")

    cable = f"/nvmf-{uuid.uuid4()}"
    with open(tmp_path / "disk", "wb") as disk:
        disk.truncate(1 << 20)
    cpus = ",".join(map(str, os.sched_getaffinity(0)))
    with subprocess.Popen([program, f"--lcores=(0,1)@({cpus})", "--", "serve", "--nqn", NQN,
                           "--dev", device(1, "server"), "--file", tmp_path / "disk",
                           "--allow-any-host"],
                          stdout=subprocess.PIPE, text=True,
                          env={**os.environ, "RUNTIME_DIRECTORY": str(tmp_path)}) as target:
        try:
            assert any("port 4420, with 2 lcores" in line for line in target.stdout)
            output_of(nvmf("bench", "--dev", device(2, "client"), "--peer=192.0.2.1",
                           "--nqn", NQN, "--rw=write", "--bs=16K", "--queues=4", "--depth=4",
                           "--ios=64", "--verify"))
            path, = tmp_path.glob("dpdk/*/dpdk_telemetry.*")
            name, = ask_telemetry(path, "/rdmadev/list")
            counters = ask_telemetry(path, f"/rdmadev/xstats,{name}")
            assert counters["nvmf_written_bytes"] == counters["nvmf_read_bytes"] == 1 << 20
            assert counters["nvmf_accepted_connections"] == 5
            target.send_signal(signal.SIGTERM)
            assert target.wait(60) == 0
        finally:
            target.kill()
    assert bytes(512) not in (tmp_path / "disk").read_bytes()
