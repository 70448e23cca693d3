"""From 25.11 on, DPDK's EAL refuses an option that comes twice, or with its opposite. Debian 12's
lets both pass, so these tests look at the words that our programs give it."""

import os
import subprocess

import pytest

pytestmark = pytest.mark.plain_build

SPY = r"""
#include <stdio.h>
#include <stdlib.h>
int rte_eal_init(int count, char** words) {
  for (int i = 1; i < count; ++i) puts(words[i]);
  exit(0);
}"""
SAME_SETTING = {"--memory-size": "-m", "-m256": "-m", "--numa-mem": "-m",
                "--telemetry": "--no-telemetry"}
USERS_OPTIONS = ["-m 256", "-m256", "--memory-size=256", "--numa-mem=256", "--no-pci",
                 "--no-shconf", "--no-telemetry", "--telemetry", "--no-huge -m 256", "--in-memory"]


@pytest.fixture(scope="module")
def spy(tmp_path_factory):
    library = tmp_path_factory.mktemp("spy") / "spy.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", library], input=SPY, text=True,
                   check=True)
    return library


def check_words(spy, command, options):
    words = subprocess.check_output(command, env={**os.environ, "LD_PRELOAD": str(spy)},
                                    text=True, timeout=60).split()
    assert set(options.split()) <= set(words)
    names = [word.partition("=")[0] for word in words if word.startswith("-")]
    settings = [SAME_SETTING.get(name, name) for name in names if name != "--log-level"]
    assert len(settings) == len(set(settings)), words


@pytest.mark.parametrize("options", USERS_OPTIONS)
def test_a_users_option_replaces_the_default(build, spy, options):
    info = build / "apps/info/rdmadev-info"
    check_words(spy, [info, *options.split(), "--", "--dev", "emu_mlx5"], options)


@pytest.mark.parametrize("options", ["--no-shconf --no-telemetry", "--telemetry"])
def test_so_does_one_for_the_emulator_of_a_virtual_machine(build, spy, options):
    check_words(spy, [build / "apps/emu/rdmadev-emu", f"--eal={options}", "--dev",
                      "mlx5,port=net_null0", "--", "true"], options)
