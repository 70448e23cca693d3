"""The guest's hardware, as a command line."""

from dataclasses import dataclass
from pathlib import Path

from . import GuestError
from .hca import Hca

MIN_MEMORY_MIB = 256
MAX_HCAS = 8  # as rdmadev-emu serves
FIRST_EMULATED_SLOT = 0x10  # rdmadev-emu's
FIRST_VIRTIO_SLOT = 0x08

KERNEL_OPTIONS = [
    "console=ttyS0", "loglevel=3", "panic=-1", "log_buf_len=1M",
    # An emulated CPU has no speculation to guard, and its clock is the host's.
    "mitigations=off", "tsc=reliable", "no_timer_check", "cryptomgr.notests",
    "init_on_alloc=0",
]
# Interrupts do not pass through the IOMMU, so it cannot remap them.
IOMMU_KERNEL_OPTIONS = ["intel_iommu=on", "vfio_iommu_type1.allow_unsafe_interrupts=1"]


def escaped(path: Path) -> str:
    return str(path).replace(",", ",,")


def export(tag: str, folder: Path, writable: bool = True) -> list[str]:
    """Options that offer a folder over 9p."""
    return ["-virtfs", f"local,path={escaped(folder)},mount_tag={tag},security_model=none,"
            f"multidevs=remap,readonly={'off' if writable else 'on'}"]


@dataclass(frozen=True)
class Machine:
    hcas: list[Hca]
    other_devices: list[str]
    memory_mib: int
    numa_nodes: int
    iommu: bool
    parallel: bool = False

    def __post_init__(self) -> None:
        if len(self.hcas) > MAX_HCAS:
            raise GuestError(f"a guest takes at most {MAX_HCAS} HCAs")
        if any(one.link != other.link for one, other in zip(self.hcas[::2], self.hcas[1::2])):
            raise GuestError("an InfiniBand port cannot be cabled to an Ethernet port")
        if self.parallel and self.emulated:
            raise GuestError("an emulated HCA needs CPUs that take turns; leave out --parallel")
        if self.memory_mib < MIN_MEMORY_MIB:
            raise GuestError(f"a guest needs at least {MIN_MEMORY_MIB} MiB of memory")

    @property
    def emulated(self) -> list[Hca]:
        return [hca for hca in self.hcas if hca.device]

    def pci_address(self, hca: Hca) -> str:
        if hca.device:
            return f"0000:00:{FIRST_EMULATED_SLOT + self.emulated.index(hca):02x}.0"
        return f"0000:00:{FIRST_VIRTIO_SLOT + hca.index:02x}.0"

    def command(self, emulator: Path, kernel: Path, initramfs: Path, console: Path,
                cable: list[int]) -> list[str]:
        """The cable has a socket for each HCA that has a peer. More QEMU options may follow."""
        ends: list[int | None] = [*cable, None]
        command = []
        if self.emulated:
            command = [str(emulator)]
            for hca in self.emulated:
                command += ["--dev", hca.emulator_spec(ends[hca.index])]
            command.append("--")
        kernel_options = KERNEL_OPTIONS + IOMMU_KERNEL_OPTIONS * self.iommu
        command += [
            "qemu-system-x86_64", "-nodefaults", "-no-user-config", "-display", "none",
            "-no-reboot", "-machine", "q35,sata=off,smbus=off,i8042=off,vmport=off",
            # QEMU drops an access to a card while another thread's access to it is under way.
            "-accel", f"tcg,thread={'multi' if self.parallel else 'single'}",
            "-cpu", "max,la57=off", "-smp", f"2,sockets={self.numa_nodes}",
            "-kernel", str(kernel), "-initrd", str(initramfs), "-append", " ".join(kernel_options),
            "-serial", f"file:{console}", *self.memory_options()]
        if self.iommu:
            command += ["-device", "intel-iommu,intremap=off"]
        for hca in self.hcas:
            if not hca.device:
                command += self.virtio_options(hca, ends[hca.index])
        for device in self.other_devices:
            command += ["-device", device]
        return command

    def memory_options(self) -> list[str]:
        node_mib = self.memory_mib // self.numa_nodes
        options = ["-m", f"{node_mib * self.numa_nodes}M"]
        for node in range(self.numa_nodes):
            options += ["-object", f"memory-backend-memfd,id=ram{node},size={node_mib}M,share=on"]
        if self.numa_nodes == 1:
            return [*options, "-machine", "memory-backend=ram0"]
        for node in range(self.numa_nodes):
            options += ["-numa", f"node,memdev=ram{node},cpus={node}"]
        return options

    @staticmethod
    def virtio_options(hca: Hca, cable: int | None) -> list[str]:
        name = f"net{hca.index}"
        # With no cable, a network that leads nowhere keeps the link up.
        wire = "user,restrict=on,ipv6=off"
        if cable is not None:
            wire = f"dgram,local.type=fd,local.str={cable}"
        # Without this, its DMA would bypass the IOMMU.
        translated = "disable-legacy=on,iommu_platform=on," if hca.owner == "vfio" else ""
        return ["-netdev", f"{wire},id={name}",
                "-device", f"virtio-net-pci,netdev={name},mac={hca.mac},romfile=,"
                f"rx_queue_size=1024,speed=10000,duplex=full,{translated}"
                f"addr={FIRST_VIRTIO_SLOT + hca.index:x}.0"]
