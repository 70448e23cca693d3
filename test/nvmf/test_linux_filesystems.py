"""Linux keeps ext4 on each kind of namespace, through VFIO. Then disks stall, or are replaced."""

import json
import re
from pathlib import Path

import pytest

PREFIX = "nqn.2026-01.com.example"
KINDS = ["file", "ram", "device"]
DISK_BYTES = 16 << 20
FIO_BYTES = 512 << 10
KERN_WARNING = 4

CONFIG = "".join(f"""
[subsystem]
nqn = {PREFIX}:{name}
allow_host = {PREFIX}:linux
""" + "".join(f"[namespace]\n{space}\n" for space in spaces) for name, *spaces in [
    ("file", "file = /run/outer/disk"),
    ("ram", f"ram = {DISK_BYTES}"),
    ("device", "file = /dev/loop0"),
    ("plain", "file = /dev/loop7"),
    ("mixed", "file = /run/mixed", "file = /dev/mapper/stalled", "file = /run/outer/frozen")])

# KIND.stat gets the block device's statistics before and after blkdiscard.
FILE_SYSTEM = f"""
    connect $kind --nr-io-queues 1
    mkfs.ext4 -q -b 4096 /dev/nvme0n1
    mount /dev/nvme0n1 /run/fs
    verified_fio --name=$kind --filename=/run/fs/data --size={FIO_BYTES} --bsrange=4k-64k \\
        --iodepth=4 --end_fsync=1 --output=$kind.json
    cp /usr/include/nvme/tree.h /run/fs/kept
    yes deleted-text | head -c 65536 >/run/fs/deleted
    sync /run/fs/deleted
    block=$(filefrag -e /run/fs/deleted | awk '$1 == "0:" {{ print $4 + 0 }}')
    peek() {{ dd if=/dev/nvme0n1 of=$kind.$1 bs=4k skip=$block count=1 iflag=direct; }}
    rm /run/fs/deleted
    sync -f /run/fs
    peek untrimmed
    fstrim /run/fs
    peek trimmed
    umount /run/fs
    mount -o ro /dev/nvme0n1 /run/fs
    cmp /usr/include/nvme/tree.h /run/fs/kept
    umount /run/fs
    e2fsck -fn /dev/nvme0n1
    cat /sys/block/loop0/stat >$kind.stat
    blkdiscard -f /dev/nvme0n1
    cat /sys/block/loop0/stat >>$kind.stat
    dd if=/dev/nvme0n1 of=$kind.discarded bs=4k count=1 iflag=direct
    disconnect"""

STEPS = {
    "serve": f"""
        # An emulated CPU takes seconds to load DPDK's network drivers, and the program uses none.
        mount -t tmpfs none /usr/lib/x86_64-linux-gnu/dpdk/pmds-*
        modprobe -a nvme-rdma loop dm-mod crc32c_generic ext4
        modprobe brd rd_nr=2 rd_size=1024
        mkdir /run/fs /run/outer /run/plain
        truncate -s 64M /run/outer.img
        truncate -s {DISK_BYTES} /run/mixed /run/stalled
        mkfs.ext4 -q /run/outer.img
        losetup /dev/loop1 /run/outer.img
        mount /dev/loop1 /run/outer
        truncate -s {DISK_BYTES} /run/outer/disk /run/outer/device /run/outer/frozen
        losetup /dev/loop0 /run/outer/device
        # ramfs cannot punch holes, so this device has no discard.
        mount -t ramfs none /run/plain
        truncate -s 1M /run/plain/disk
        losetup /dev/loop7 /run/plain/disk
        loop=$(losetup -f --show /run/stalled)
        dmsetup create stalled --noudevsync --table "0 2048 linear $loop 0"
        dmsetup mknodes
        echo '{CONFIG}' >nvmf.ini
        dmesg -r >before.log
        serve --config nvmf.ini""",
    **{kind: f"kind={kind}" + FILE_SYSTEM for kind in KINDS},
    "backing": """
        stat -c %b /run/outer/disk /run/outer/device
        dmesg -r >after.log""",
    "plain": """
        connect plain --nr-io-queues 1
        cat /sys/block/nvme0n1/queue/discard_max_bytes
        nvme dsm /dev/nvme0n1 --ad -s 0 -b 8 2>&1 || true
        disconnect""",
    "stall": """
        connect mixed --nr-io-queues 1
        await test -e /dev/nvme0n2 -a -e /dev/nvme0n3
        # NSID: Linux 6.12 numbers the disks in the order in which their scans end.
        number() { grep -lx $1 /sys/block/nvme0n?/nsid | sed 's/.*n\\(.\\).nsid/\\1/'; }
        dmsetup suspend --noudevsync stalled
        fsfreeze -f /run/outer
        for disk in $(number 2) $(number 3); do
          dd if=/dev/zero of=/dev/nvme0n$disk bs=64k count=1 oflag=direct &
          await grep -q '[1-9]' /sys/block/nvme0c*n$disk/inflight
        done
        healthy=/dev/nvme0n$(number 1)
        dd if=/dev/urandom of=/run/written bs=64k count=1
        dd if=/run/written of=$healthy bs=64k oflag=direct conv=fsync
        dd if=$healthy bs=64k count=1 iflag=direct | cmp - /run/written
        cat /sys/block/nvme0c*n[$(number 2)$(number 3)]/inflight
        dmsetup resume --noudevsync stalled
        fsfreeze -u /run/outer
        wait
        disconnect""",
    "replace": f"""
        connect file --nr-io-queues 1 --reconnect-delay 1
        exec 3>/dev/nvme0n1
        end_target TERM >&2
        await grep -q connecting /sys/class/nvme/nvme0/state
        dd if=/dev/urandom bs=4k count=1 conv=fsync >&3 &
        writer=$!
        exec 3>&-
        rm /run/outer/disk
        truncate -s {DISK_BYTES} /run/outer/disk
        serve --config nvmf.ini
        wait $writer || echo the write failed
        cmp -n {DISK_BYTES} /dev/zero /run/outer/disk
        disconnect
        end_target TERM >&2""",
    # The first target has a UUID that the file would not give, as one of an earlier release has.
    "carry_over": """
        mkfs.ext4 -q /run/mixed
        serve --nqn $prefix:kept --file /run/mixed --allow-host $prefix:linux \\
            --uuid 5d1f2a0e-7c43-5b8a-9e61-0a4b3c2d1e0f
        connect kept --nr-io-queues 1 --reconnect-delay 1
        mount /dev/nvme0n1 /run/fs
        known=$(cat /sys/block/nvme0n1/uuid)
        end_target TERM >&2
        await grep -q connecting /sys/class/nvme/nvme0/state
        echo pending | dd of=/run/fs/note conv=fsync &
        writer=$!
        serve --nqn $prefix:kept --file /run/mixed --allow-host $prefix:linux --uuid $known
        wait $writer
        umount /run/fs
        disconnect
        end_target TERM >&2
        e2fsck -fn /run/mixed >&2
        debugfs -R 'cat note' /run/mixed""",
    "identity": """
        modprobe scsi_debug
        modprobe sd_mod
        truncate -s 4M /run/one /run/two
        # NAME PATH...: notes the UUID of each.
        note() {
          echo "[subsystem]\\nnqn = $prefix:$1" >/run/one.ini
          shift
          printf '[namespace]\\nfile = %s\\n' "$@" >>/run/one.ini
          rdmadev-nvmf serve --check --config /run/one.ini |
            sed -n 's/.*uuid \\([0-9a-f]\\{8\\}\\)/\\1/p'
        }
        # LOOP PARTITION FILE DM_UUID
        attach() {
          losetup -P /dev/loop$1 $3
          addpart /dev/loop$1 $2 2048 2048
          addpart /dev/loop$1 9 4096 2048
          dmsetup create named --uuid $4 --noudevsync --table '0 8 linear /dev/ram1 0'
          dmsetup create nameless --noudevsync --table '0 8 linear /dev/ram1 8'
          dmsetup mknodes
          note disk /dev/loop$1p$2 /dev/loop$1p9 /dev/mapper/named /dev/mapper/nameless /dev/sda
          dmsetup remove --noudevsync named nameless
          losetup -d /dev/loop$1
        }
        await test -e /dev/sda
        attach 5 1 /run/one first >first.uuids
        echo 1 >/sys/block/sda/device/delete
        echo '- - -' >/sys/class/scsi_host/$(basename /sys/bus/pseudo/devices/adapter0/host*)/scan
        await test -e /dev/sda
        attach 6 2 /run/one first >renumbered.uuids
        attach 5 1 /run/two second >replaced.uuids""",
}


@pytest.fixture(scope="module", params=[
    "mlx5", *(pytest.param(family, marks=pytest.mark.long) for family in ("mlx4", "qedr"))])
def run(guest, request):
    shared = Path(__file__).with_name("guest.sh").read_text()
    result = guest.run_steps({name: shared + step for name, step in STEPS.items()},
                             f"{request.param}:vfio", "rxe", timeout=900)
    result["serve"].output()
    return result


@pytest.mark.parametrize("kind", KINDS)
def test_mkfs_fio_fstrim_and_blkdiscard(run, kind):
    run[kind].output()
    job, = json.loads((run.folder / f"{kind}.json").read_text())["jobs"]
    assert job["error"] == 0
    assert job["read"]["io_bytes"] == job["write"]["io_bytes"] == FIO_BYTES
    assert (run.folder / f"{kind}.untrimmed").read_bytes().startswith(b"deleted-text")
    for name in ("trimmed", "discarded"):
        assert (run.folder / f"{kind}.{name}").read_bytes() == bytes(4096)


def test_a_real_discard_reaches_the_device_and_frees_the_files(run):
    written, discarded = 6, 13  # columns of sectors in a block device's stat
    before, after = ([int(count) for count in line.split()]
                     for line in (run.folder / "device.stat").read_text().splitlines())
    assert after[discarded] - before[discarded] == DISK_BYTES // 512
    assert after[written] == before[written]
    assert run["backing"].output().split() == ["0", "0"]


def test_the_kernel_log_is_clean(run):
    before, after = ((run.folder / name).read_text().splitlines()
                     for name in ("before.log", "after.log"))
    lines = after[len(before):]
    assert sum("new ctrl" in line for line in lines) == len(KINDS)
    assert [line for line in lines if int(re.match(r"<(\d+)>", line)[1]) % 8 <= KERN_WARNING] == []
    assert "refused a DMA" not in run.stderr


def test_a_device_without_discard_neither_offers_nor_fakes_it(run):
    limit, answer = run["plain"].output().splitlines()[:2]
    assert limit == "0"
    assert "Invalid Command Opcode" in answer


def test_a_suspended_device_and_a_frozen_file_system_stall_only_themselves(run):
    assert run["stall"].output().split()[:4] == ["0", "1", "0", "1"]


def test_a_pending_write_does_not_land_on_a_replaced_file(run):
    assert "the write failed" in run["replace"].output()
    assert "identifiers changed" in run.kernel_log


def test_a_mounted_host_goes_on_if_its_uuid_is_carried_over(run):
    assert run["carry_over"].output().splitlines()[-1] == "pending"


def test_a_block_device_keeps_its_uuid_and_a_replacement_does_not(run):
    run["identity"].output()
    names = ["partition", "other partition", "named", "nameless", "scsi"]
    first, renumbered, replaced = (
        dict(zip(names, (run.folder / f"{name}.uuids").read_text().splitlines(), strict=True))
        for name in ("first", "renumbered", "replaced"))
    assert len(set(first.values())) == len(names)
    assert [name for name in names if "until a reboot" in first[name]] == ["nameless"]
    assert [name for name in names if renumbered[name] != first[name]] == ["nameless"]
    assert [name for name in names if replaced[name] == first[name]] == ["scsi"]
