"""Which QEMU commands rdmadev-emu runs."""

import subprocess

import pytest


@pytest.mark.parametrize(("options", "is_safe"), [
    ("", True),
    ("-smp 1 -enable-kvm", True),
    ("-smp 2 -accel tcg,thread=single", True),
    ("-smp 2", False),
    ("--smp cores=4 -machine q35,accel=tcg", False),
    ("-accel tcg,thread=multi -smp 2", False),
])
def test_cpus_that_would_lose_register_accesses_are_refused(build, options, is_safe):
    run = subprocess.run([build / "apps/emu/rdmadev-emu", "--dev", "emu_mlx5", "--", "true",
                          *options.split()], capture_output=True, text=True, check=False)
    assert run.returncode == (0 if is_safe else 125)
    assert ("thread=single" in run.stderr) != is_safe
