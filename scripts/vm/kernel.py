"""Debian's kernel, unpacked once into the user's cache and never installed."""

import fcntl
import lzma
import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from . import GuestError

# For each version, the package that depends on its newest build.
PACKAGES = {"6.1": "linux-image-amd64", "6.12": "linux-image-6.12-amd64"}
DEFAULT_VERSION = "6.1"
# What it takes to mount the host's files.
BOOT_MODULES = ("virtio_pci", "9pnet_virtio", "9p", "overlay")


def output_of(command: Sequence[str | Path], folder: Path, stdin: bytes = b"") -> bytes:
    result = subprocess.run(command, cwd=folder, input=stdin, capture_output=True, check=False)
    if result.returncode != 0:
        raise GuestError(f"{command[0]} failed: {result.stderr.decode(errors='replace').strip()}")
    return result.stdout


@dataclass(frozen=True)
class Kernel:
    folder: Path

    @property
    def image(self) -> Path:
        return self.folder / "vmlinux"

    @property
    def modules(self) -> Path:
        return next((self.folder / "lib/modules").iterdir())

    def make_initramfs(self, init: Path, scratch: Path) -> Path:
        """Packs init with busybox and the boot modules, named in the order of their loading."""
        plan = output_of(["/sbin/modprobe", "-C", "/dev/null", "-d", self.folder, "-S",
                          self.modules.name, "-a", "--show-depends", *BOOT_MODULES], scratch)
        modules = dict.fromkeys(re.findall(r"^insmod (.*\.ko(?:\.xz)?)", os.fsdecode(plan), re.M))
        files = {"init": init, "busybox": Path("/bin/busybox")}
        files |= {f"{order:02}.ko": Path(module) for order, module in enumerate(modules)}
        tree = scratch / "initramfs"
        tree.mkdir()
        for name, source in files.items():
            if source.suffix == ".xz":
                (tree / name).write_bytes(lzma.decompress(source.read_bytes()))
            else:
                (tree / name).symlink_to(source)
        archive = scratch / "initramfs.cpio"
        output_of(["cpio", "-o", "-L", "-H", "newc", "-O", archive], tree,
                  "\n".join(files).encode())
        return archive


def download(name: str, folder: Path, apt_options: list[str]) -> Path:
    dependencies = output_of(["apt-cache", *apt_options, "depends", name], folder)
    package = re.search(r"Depends: (linux-image-\S+)", dependencies.decode())
    if not package:
        raise GuestError(f"apt knows no {name}; the guest needs Debian's kernel")
    output_of(["apt-get", *apt_options, "download", package[1]], folder)
    return next(folder.glob("*.deb"))


def download_package(name: str, folder: Path) -> Path:
    try:
        return download(name, folder, [])
    except GuestError:
        # The system's package lists are stale or absent, and only root may refresh those.
        (folder / "lists/partial").mkdir(parents=True)
        options = ["-o", f"Dir::State::lists={folder / 'lists'}", "-o", f"Dir::Cache={folder}"]
        subprocess.run(["apt-get", *options, "-qq", "update"], stdout=sys.stderr, check=False)
        return download(name, folder, options)


def payload_of(image: bytes) -> bytes:
    """The compressed kernel in a bzImage, by the header of Linux's x86 boot protocol."""
    setup_sectors = image[0x1f1]
    offset, length = struct.unpack_from("<II", image, 0x248)
    start = (setup_sectors + 1) * 512 + offset
    return image[start:start + length - 4]  # without the size that follows it


def unpack(package: Path, kernel: Kernel) -> None:
    output_of(["dpkg", "-x", package, kernel.folder], package.parent)
    output_of(["/sbin/depmod", "-b", kernel.folder, kernel.modules.name], package.parent)
    # An emulated CPU takes seconds to decompress the kernel, and QEMU can boot the plain one.
    # Debian's zstd reads xz too.
    packed = next((kernel.folder / "boot").glob("vmlinuz-*")).read_bytes()
    kernel.image.write_bytes(output_of(["zstd", "-d"], package.parent, payload_of(packed)))
    shutil.rmtree(kernel.folder / "usr")


def cached_kernel(version: str) -> Kernel:
    if version not in PACKAGES:
        raise GuestError(f"unknown kernel '{version}'; the versions are: {', '.join(PACKAGES)}")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "rdmadev"
    suffix = "" if version == DEFAULT_VERSION else f"-{version}"
    kernel = Kernel(cache / f"guest-kernel{suffix}")
    if kernel.image.exists():
        return kernel
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / "lock", "wb") as lock, tempfile.TemporaryDirectory(dir=cache) as scratch:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not kernel.image.exists():
            print(f"guest: fetching Debian's kernel into {kernel.folder}", file=sys.stderr)
            unpacked = Kernel(Path(scratch) / "kernel")
            unpack(download_package(PACKAGES[version], Path(scratch)), unpacked)
            unpacked.folder.rename(kernel.folder)
    return kernel
