"""The HCAs that a guest can have."""

import re
from dataclasses import dataclass

from . import GuestError

# For each kind: who drives it in the guest, its link layer, and the emulated device.
KINDS = {
    "mlx5:vfio": ("vfio", "ethernet", "emu_mlx5"),
    "mlx5-ib:vfio": ("vfio", "ib", "emu_mlx5,link=ib"),
    "mlx5:kernel": ("mlx5_ib", "ethernet", "emu_mlx5"),
    "mlx5-ib:kernel": ("mlx5_ib", "ib", "emu_mlx5,link=ib,vport_counters=0"),
    "mlx4:vfio": ("vfio", "ethernet", "emu_mlx4"),
    "mlx4-ib:vfio": ("vfio", "ib", "emu_mlx4,link=ib"),
    "mlx4:kernel": ("mlx4_ib", "ethernet", "emu_mlx4"),
    "mlx4-ib:kernel": ("mlx4_ib", "ib", "emu_mlx4,link=ib"),
    "qedr:vfio": ("vfio", "ethernet", "emu_qedr"),
    "qedr:kernel": ("qedr", "ethernet", "emu_qedr"),
    "virtio:vfio": ("vfio", "ethernet", ""),
    "rxe": ("rxe", "ethernet", ""),
}


@dataclass(frozen=True)
class Hca:
    index: int
    owner: str
    link: str
    device: str
    keys: str

    @staticmethod
    def parse(index: int, text: str) -> "Hca":
        kind, _, keys = text.partition(",")
        if kind not in KINDS:
            raise GuestError(f"unknown HCA '{kind}'; the kinds are: {', '.join(KINDS)}")
        owner, link, device = KINDS[kind]
        if keys and not device:
            raise GuestError(f"{kind} is not emulated, so it takes no keys; give them to its peer")
        return Hca(index, owner, link, device, keys)

    @property
    def mac(self) -> str:
        return self.value_of("mac") or f"02:00:00:00:00:{self.index + 1:02x}"

    @property
    def port(self) -> str:
        """The number of the port that has the cable."""
        return "2" if self.value_of("cabled_port") == "2" else "1"

    def value_of(self, key: str) -> str:
        outside_brackets = re.sub(r"\[[^\]]*\]", "[]", self.keys)
        found = re.search(rf"(?:^|,)\s*{key}\s*=([^,]*)", outside_brackets)
        return found[1].strip() if found else ""

    def emulator_spec(self, cable: int | None) -> str:
        defaults = {"mac": self.mac}
        if self.link == "ib":
            defaults["lid"] = str(self.index + 1)
        keys = [f"{key}={value}" for key, value in defaults.items() if not self.value_of(key)]
        if cable is not None:
            keys.append(f"fd={cable}")
        return ",".join([self.device, *keys, self.keys])
