"""A namespace's UUID belongs to its file. test_linux_filesystems.py has block devices."""

import os
import re
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

NQN = "nqn.2026-01.com.example:disk"


@pytest.fixture
def uuids(build):
    def listed(*words):
        listing = subprocess.run([build / "apps/nvmf/rdmadev-nvmf", "serve", "--check", *words],
                                 stdout=subprocess.PIPE, text=True, check=True).stdout
        return re.findall(r"uuid (\S+)$", listing, re.MULTILINE)
    return listed


@pytest.fixture
def uuid_of(uuids):
    def only(path, *words):
        found, = uuids("--nqn", NQN, "--file", path, *words)
        return found
    return only


@pytest.fixture(params=["build", "tmpfs"])
def disk(request, build):
    with tempfile.TemporaryDirectory(dir=build if request.param == "build" else "/dev/shm") as top:
        path = Path(top) / "disk"
        path.write_bytes(bytes(4096))
        yield path


def test_the_uuid_stays_with_the_file(uuid_of, disk):
    first = uuid_of(disk)
    assert disk.read_bytes() == bytes(4096)
    disk.write_bytes(b"x" * 8192)
    moved = disk.rename(disk.with_name("moved"))
    disk.symlink_to(moved)
    os.link(moved, disk.with_name("linked"))
    assert [uuid_of(path) for path in (moved, disk, disk.with_name("linked"))] == [first] * 3
    moved.chmod(0o444)
    assert uuid_of(moved, "--read-only") == first


def test_each_replacement_gets_a_new_uuid(uuid_of, disk):
    seen = [uuid_of(disk)]
    subprocess.run(["cp", "-a", disk, disk.with_name("copy")], check=True)
    disk.with_name("copy").replace(disk)
    seen.append(uuid_of(disk))
    for _ in range(3):  # ext4 gives each the inode number of the one before
        disk.unlink()
        disk.write_bytes(bytes(4096))
        seen.append(uuid_of(disk))
    assert len(set(seen)) == 5


def test_a_read_only_file_may_be_served_several_times(uuids, disk):
    space = "[namespace]\nfile = disk\nread_only = yes\n"
    config = disk.with_name("nvmf.ini")
    config.write_text(f"[subsystem]\nnqn = nqn.a\n{space * 3}[subsystem]\nnqn = nqn.b\n{space}")
    first = uuids("--config", config)
    assert len(set(first)) == 4
    assert uuids("--config", config) == first


def test_a_given_uuid_is_kept(uuids, uuid_of, disk):
    given = str(uuid.uuid4())
    config = disk.with_name("nvmf.ini")
    config.write_text(f"[subsystem]\nnqn = {NQN}\n[namespace]\nfile = disk\nuuid = {given}\n")
    assert uuids("--config", config) == [uuid_of(disk, "--uuid", given)] == [given]
