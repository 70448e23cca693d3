"""Linux's NVMe host against our target, and our host against Linux's target, through VFIO."""

import json
import struct
from pathlib import Path

import pytest

PREFIX = "nqn.2026-01.com.example"
SIZES = ["512", "4k", "4608", "64k", "1m"]
LONG = pytest.mark.long
PAIRS = [("mlx5", "rxe"), *(pytest.param(pair, marks=LONG) for pair in [
    ("mlx5", "mlx5:kernel"), ("mlx4", "rxe"), ("mlx4", "mlx5:kernel"), ("qedr", "rxe"),
    ("qedr", "qedr:kernel")])]
LOGGED_FLUSH, LOGGED_FUA, LOGGED_MARK = 1, 2, 8

CONFIG = f"""
[subsystem]
nqn = {PREFIX}:file
allow_host = {PREFIX}:linux
[namespace]
file = /run/disk
[subsystem]
nqn = {PREFIX}:logged
allow_any_host = yes
[namespace]
file = /dev/mapper/logged
[subsystem]
nqn = {PREFIX}:full
allow_any_host = yes
[namespace]
file = /run/small/disk
[subsystem]
nqn = {PREFIX}:private
[namespace]
ram = 1M
"""

STEPS = {
    "serve": f"""
        # An emulated CPU takes seconds to load DPDK's network drivers, and the program uses none.
        mount -t tmpfs none /usr/lib/x86_64-linux-gnu/dpdk/pmds-*
        modprobe -a nvme-rdma dm-log-writes dm-delay
        modprobe brd rd_nr=2 rd_size=1024
        # Writes and flushes take so long that a completion sent early would overtake them.
        slow='/dev/ram0 0 500'
        dmsetup create slow --noudevsync --table "0 2048 delay /dev/ram0 0 0 $slow $slow"
        dmsetup create logged --noudevsync --table '0 2048 log-writes /dev/dm-0 /dev/ram1'
        dmsetup mknodes
        mkdir /run/small
        mount -t tmpfs -o size=8k none /run/small
        truncate -s 32M /run/disk /run/small/disk
        echo '{CONFIG}' >nvmf.ini
        serve --config nvmf.ini""",
    "discover": "fabrics discover -o json",
    "private": "! fabrics connect -n $prefix:private",
    "flush": """
        connect logged
        nvme write /dev/nvme0n1 -s 1 -z 512 -d /dev/zero --force-unit-access
        dmsetup message logged 0 mark fua-completed
        nvme write /dev/nvme0n1 -s 2 -z 512 -d /dev/zero
        nvme flush /dev/nvme0n1
        dmsetup message logged 0 mark flush-completed
        dd if=/dev/ram1 of=writes.log bs=64k count=1 iflag=direct
        disconnect""",
    "full": """
        connect full
        dd if=/dev/urandom of=first bs=8k count=1
        dd if=first of=/dev/nvme0n1 bs=8k oflag=direct
        nvme write /dev/nvme0n1 -s 100 -z 512 -d first 2>&1 || true
        nvme write /dev/nvme0n1 -s 65536 -z 512 -d first 2>&1 || true
        truncate -s 32M first
        cmp first /run/small/disk
        cmp -n 8192 first /dev/nvme0n1
        disconnect""",
    "fio": "connect file --keep-alive-tmo 4 --reconnect-delay 1\n"
           "verified_fio --filename=/dev/nvme0n1 --iodepth=8 " + " ".join(
               f"--name={size} --bs={size} --number_ios={2 if size == '1m' else 24} --stonewall"
               for size in SIZES),
    "ext4": """
        modprobe -a crc32c_generic ext4
        mkfs.ext4 -q /dev/nvme0n1
        mkdir /run/fs
        mount /dev/nvme0n1 /run/fs
        cp -r /usr/include/nvme /run/fs
        cp /bin/bash /run/fs
        umount /run/fs
        mount /dev/nvme0n1 /run/fs
        diff -r /usr/include/nvme /run/fs/nvme
        cmp /bin/bash /run/fs/bash
        umount /run/fs
        e2fsck -fn /dev/nvme0n1
        e2fsck -fn /run/disk""",
    "kill": """
        cat /sys/block/nvme0n1/uuid >uuids
        before=$(writes)
        verified_fio --name=killed --filename=/dev/nvme0n1 --iodepth=8 --size=1m --rate_iops=,100 &
        writer=$!
        await has_written $((before + 16))
        end_target KILL >&2
        if has_written $((before + 256)); then exit 1; fi
        serve --config nvmf.ini
        wait $writer
        cmp -n 1048576 /dev/nvme0n1 /run/disk
        cat /sys/block/nvme0n1/uuid >>uuids""",
    "stop": """
        # An attempt to reconnect that nobody answers would hold up the disconnect for 100 s.
        echo 60 >/sys/class/nvme/nvme0/reconnect_delay
        before=$(writes)
        while dd if=/dev/zero of=/dev/nvme0n1 bs=64k count=500 oflag=direct; do :; done &
        await has_written $((before + 8))
        end_target TERM
        disconnect""",
    "nvmet": """
        modprobe -a configfs nvmet-rdma
        mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
        (
          cd /sys/kernel/config/nvmet
          subsystem=$PWD/subsystems/$prefix:linux
          mkdir -p $subsystem/namespaces/1 ports/1
          echo 1 >$subsystem/attr_allow_any_host
          printf /dev/ram0 >$subsystem/namespaces/1/device_path
          echo 1 >$subsystem/namespaces/1/enable
          cd ports/1
          echo rdma >addr_trtype
          echo ipv4 >addr_adrfam
          echo 192.0.2.2 >addr_traddr
          echo 4420 >addr_trsvcid
          ln -s $subsystem subsystems/
        )
        for size in 4K 64K; do
          rdmadev-nvmf bench --dev $our_device --peer 192.0.2.2 --nqn $prefix:linux \\
              --rw randrw --bs $size --depth 4 --ios 40 --verify --json
        done""",
}


@pytest.fixture(scope="module", ids="-".join, params=PAIRS)
def run(guest, request):
    ours, linux = request.param
    shared = Path(__file__).with_name("guest.sh").read_text()
    result = guest.run_steps({name: shared + step for name, step in STEPS.items()},
                             f"{ours}:vfio", linux, timeout=600)
    result["serve"].output()
    return result


def test_a_host_discovers_and_joins_only_what_it_may_use(run):
    records = json.loads(run["discover"].output())["records"]
    assert {record["subnqn"] for record in records if record["subtype"] == "nvme subsystem"} == {
        f"{PREFIX}:{name}" for name in ("file", "logged", "full")}
    assert {(record["traddr"], record["trsvcid"]) for record in records} == {("192.0.2.1", "4420")}
    run["private"].output()
    assert f"Connect for subsystem {PREFIX}:private is not allowed" in run.kernel_log


def test_fio_verifies_every_size(run):
    jobs = json.loads(run["fio"].output())["jobs"]
    assert [job["jobname"] for job in jobs] == SIZES
    for job in jobs:
        assert job["error"] == 0
        assert job["read"]["io_bytes"] == job["write"]["io_bytes"] > 0


def test_ext4_is_whole_after_a_remount_and_in_the_raw_file(run):
    assert run["ext4"].output().count("Pass 5") == 2


def logged_events(log):
    """dm-log-writes gives each entry a sector, after its superblock, with any data behind it."""
    offset = 512
    while (entry := struct.unpack_from("<4Q", log, offset)) != (0, 0, 0, 0):
        sector, sectors, flags, length = entry
        if flags & LOGGED_MARK:
            yield log[offset + 32:][:length].decode()
        elif flags & LOGGED_FLUSH:
            yield "flush"
        else:
            yield f"{'fua' if flags & LOGGED_FUA else 'write'} {sector}"
        offset += 512 * (1 + sectors)


def test_flush_and_fua_reach_the_device_before_their_completions(run):
    run["flush"].output()
    assert list(logged_events((run.folder / "writes.log").read_bytes())) == [
        "fua 1", "fua-completed", "write 2", "flush", "flush-completed"]


def test_a_full_disk_and_a_block_out_of_range_fail_their_commands(run):
    full, beyond = run["full"].output().splitlines()[:2]
    assert "Capacity Exceeded" in full
    assert "LBA Out of Range" in beyond


def test_the_host_reconnects_to_a_killed_target_and_finds_every_write(run):
    job, = json.loads(run["kill"].output())["jobs"]
    assert (job["error"], job["read"]["io_bytes"]) == (0, 1 << 20)
    assert "Successfully reconnected" in run.kernel_log
    assert "identifiers changed" not in run.kernel_log
    before, after = (run.folder / "uuids").read_text().split()
    assert before == after


def test_the_target_stops_under_load(run):
    assert "\nstopped\n" in run["stop"].output()
    assert "refused a DMA" not in run.stderr


def test_our_host_verifies_linuxs_target(run):
    reports = [json.loads(line) for line in run["nvmet"].output().splitlines()]
    assert [(report["bs"], report["ios"], report["errors"]) for report in reports] == [
        (4096, 40, 0), (65536, 40, 0)]
    assert all(report["verified_ios"] > 0 for report in reports)
