"""The VFIO bus against Linux's vfio-pci and QEMU's own devices."""

import re

EDU = "edu,dma_mask=0xffffffffffffffff"
DEVICES = [f"{EDU},addr=a.0,multifunction=on", f"{EDU},addr=a.1",
           f"{EDU},addr=b.0,multifunction=on", "virtio-rng-pci,addr=b.1", f"{EDU},addr=c.0"]


def test_bus(guest, repository):
    run = guest.run("""
        for address in 0000:00:0a.0 0000:00:0a.1 0000:00:0b.0; do
            echo vfio-pci >/sys/bus/pci/devices/$address/driver_override
            echo $address >/sys/bus/pci/drivers_probe
        done
        "$RDMADEV_BUILD/test/guest/vfio_bus"
        """, "mlx5:vfio", options=[f"--device={device}" for device in DEVICES])
    source = (repository / "test/guest/vfio_bus.cpp").read_text()
    cases = len(re.findall(r"^TEST\(", source, re.MULTILINE))
    assert f"[  PASSED  ] {cases} tests" in run.output()
