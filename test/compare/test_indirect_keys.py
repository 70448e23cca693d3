"""An indirect region gives the card what Linux's SRP initiator gives it for a list of KLMs."""

import re
import subprocess

import pytest

pytestmark = pytest.mark.long

SRP = """
modprobe -a configfs target_core_mod target_core_iblock ib_srpt ib_srp sd_mod
modprobe brd rd_nr=1 rd_size=4096
head -c 8192 /dev/urandom >/dev/ram0
mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
cd /sys/kernel/config/target
mkdir -p core/iblock_0/disk srpt
printf udev_path=/dev/ram0 >core/iblock_0/disk/control
echo 1 >core/iblock_0/disk/enable
echo 5555 >srpt/discovery_auth/rdma_cm_port
group=srpt/$(cut -d : -f 5- /sys/class/infiniband/$HCA1_IBDEV/ports/1/gids/0)/tpgt_1
# The target knows such an initiator by the address that it connects to.
mkdir -p $group/lun/lun_0 $group/acls/192.0.2.2/lun_0
ln -s $PWD/core/iblock_0/disk $group/lun/lun_0/disk
ln -s $PWD/$group/lun/lun_0 $group/acls/192.0.2.2/lun_0/disk
echo 1 >$group/enable
guid=$(cat /sys/module/ib_srpt/parameters/srpt_service_guid | sed s/^0x//)
echo id_ext=$guid,ioc_guid=$guid,src=192.0.2.1,dest=192.0.2.2:5555,ch_count=1,queue_size=4 \
    >/sys/class/infiniband_srp/srp-$HCA0_IBDEV-1/add_target || { dmesg | tail; exit 1; }
until [ -b /dev/sda ]; do sleep 0.05; done
dd if=/dev/sda bs=1536 count=1 iflag=direct status=none | cmp -n 1536 /dev/ram0 -
"""

# Numbers of objects and addresses, which each driver picks for itself.
OWN_CHOICE = re.compile(r"qpn|index|imm|(.*\.)?(pd|mkey_7_0|start_addr)")
# A field's value from Linux, and from us.
DIFFERS = {
    # Where the firmware allows it, we also set the atomic right, so that an earlier one is lost.
    "umr.mkey_mask": ("0x209e2143", "0x20be2143"),
    # Linux's kernel relaxes the order of writes unasked. Our users may be polling the memory.
    "memory_key_mkey_entry.relaxed_ordering_write": ("0x1", None),
    # The mask leaves this field out. Linux rounds it up to eight KLMs, and the list to four.
    "mkc.translations_octword_size": ("0x8", "0x4"),
}


def indirect_registration(log):
    """The last request that registers 1,536 bytes, and the last command that made a key of KLMs."""
    def fields(pattern):
        line = re.findall(pattern, log, re.MULTILINE)[-1]
        return dict(re.findall(r"(\S+)=(\S+)", line.partition(" ->")[0]))

    return (fields(r"^wqe umr .* mkc\.len=0x600 .*")
            | fields(r"^create_mkey .*\.access_mode_1_0=0x2 .*"))


def test_we_register_byte_ranges_as_linux_does(guest, build, tmp_path):
    run = guest.run_steps({"srp": SRP}, "mlx5:kernel,log=initiator.log", "mlx5:kernel")
    run["srp"].output()
    subprocess.run([build / "test/compare/scenario-rdmadev",
                    "--gtest_filter=*.IndirectRegistration",
                    "--dev", f"emu_mlx5,ip=192.0.2.1/24,log={tmp_path}/log"], check=True)
    theirs = indirect_registration((run.folder / "initiator.log").read_text())
    ours = indirect_registration((tmp_path / "log").read_text())
    assert ours["mkc.access_mode_1_0"] == "0x2"
    assert {name: (theirs.get(name), ours.get(name)) for name in theirs | ours
            if theirs.get(name) != ours.get(name) and not OWN_CHOICE.fullmatch(name)} == DIFFERS
