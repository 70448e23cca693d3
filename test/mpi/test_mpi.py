"""Debian's MPI libraries run checked.c, with the commands of docs/mpi.md, for an ordinary user."""

import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

pytestmark = pytest.mark.plain_build

HERE = Path(__file__).parent
NOBODY = 65534
PATIENCE = 240
# In checked.c, each rank sends and receives a message of this size.
LARGEST_MESSAGE = 1 << 20

OVER_UCX = "--mca pml ucx --mca osc ucx --mca btl self -x UCX_TLS=rc,self"
# The library that the program is compiled for, the launcher's options, and mpirun's.
STACKS = {
    "openmpi-ucx": ("openmpi", "--sysfs --", f"--oversubscribe {OVER_UCX}"),
    "mpich": ("mpich", "--sysfs --", "-genv UCX_TLS rc,self"),
    "openmpi-rxm": ("openmpi", "--", "--oversubscribe --mca pml cm --mca mtl ofi --mca osc pt2pt "
                    "--mca btl self --mca mtl_ofi_provider_include 'verbs;ofi_rxm'"),
}
# The host may be on the fabric's subnet itself, and mpirun listens on every interface that it sees.
# The host's name may stand for an address that is not here. The user keeps its ID, and ends up with
# no capability.
IN_OWN_NETWORK = ("unshare --map-current-user --keep-caps --net --uts sh -ec '"
                  "ip link set lo up; hostname localhost; "
                  "exec setpriv --inh-caps -all --ambient-caps -all \"$@\"' -")


class User:
    """A user without root, whose home has copies of our programs: the build may be out of reach."""

    def __init__(self, home, build):
        self.home = home
        programs = [build / "apps/run/rdmadev-run", build / "apps/fabric/rdmadev-fabric"]
        for file in filter(Path.is_file, [*programs, *build.glob("lib/compat/*.so*")]):
            copy = home / file.relative_to(build)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy, follow_symlinks=False)
        for script in HERE.glob("*.sh"):
            shutil.copy(script, home)
        for library in "openmpi", "mpich":
            subprocess.run([f"mpicc.{library}", "-O2", "-Wall", "-Wextra", "-Werror",
                            HERE / "checked.c", "-o", home / library], check=True)
        self.identity = {}
        if os.geteuid() == 0:
            self.identity = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
            for path in home, *home.rglob("*"):
                os.lchown(path, NOBODY, NOBODY)

    def run(self, command):
        """The output of a shell command that must pass."""
        path = f"{self.home}/apps/run:{self.home}/apps/fabric:/usr/bin:/usr/sbin"
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            shell = subprocess.Popen(
                command, shell=True, cwd=self.home, stdin=subprocess.DEVNULL, stdout=log,
                stderr=subprocess.STDOUT, start_new_session=True, **self.identity,
                env={"PATH": path, "HOME": self.home, "TMPDIR": self.home})
            try:
                status = shell.wait(PATIENCE)
            except BaseException as interruption:
                # Only mpirun knows its ranks, so it gets a signal that it can pass on.
                os.killpg(shell.pid, signal.SIGTERM)
                shell.wait()
                if not isinstance(interruption, subprocess.TimeoutExpired):
                    raise
                status = "did not end"
            log.seek(0)
            output = log.read()
        assert status == 0, f"{command}\n{output}"
        return output


@pytest.fixture(scope="module")
def user(build):
    # Not in pytest's folder, which is closed to other users.
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        yield User(Path(home), build)


@pytest.fixture(scope="module")
def manual(repository):
    return " ".join((repository / "docs/mpi.md").read_text().replace("\\\n", "").split())


def assert_all_parts_passed(output, ranks):
    assert re.findall(rf"^(\S+): {ranks} ranks passed$", output, re.MULTILINE) == [
        "point-to-point", "collective", "one-sided"], output


def check_job_on_fabric(user, manual, stack, ranks, loss, family="mlx5", variables=""):
    library, launcher_options, mpirun_options = STACKS[stack]
    assert f"rdmadev-run {launcher_options} mpirun.{library} -n 8 {mpirun_options} ./" in manual
    (user.home / "job").write_text(f"""
        mpirun.{library} -n {ranks} {mpirun_options} ./{library}
        rdmadev-fabric --json stats >stats.json""")
    output = user.run(f"{variables} {IN_OWN_NETWORK} rdmadev-run --fabric {uuid.uuid4().hex} "
                      f"--dev emu_{family},drop={loss} {launcher_options} sh -e job")
    assert_all_parts_passed(output, ranks)

    # MPI passes just as well over shared memory or TCP.
    members = json.loads((user.home / "stats.json").read_text())
    assert ranks == sum(min(member["sent_bytes"], member["received_bytes"]) > LARGEST_MESSAGE
                        for member in members), members
    if loss:
        assert sum(member["retries"] for member in members) > 0, members


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("ranks, loss", [
    (8, 0), (8, 0.01), pytest.param(16, 0.01, marks=pytest.mark.long),
    pytest.param(32, 0, marks=pytest.mark.long)])
def test_on_a_fabric(user, manual, stack, ranks, loss):
    check_job_on_fabric(user, manual, stack, ranks, loss)


@pytest.mark.long
@pytest.mark.parametrize("stack", STACKS)
def test_on_mlx4(user, manual, stack):
    check_job_on_fabric(user, manual, stack, 8, 0.01, "mlx4", "UCX_UD_VERBS_ETH_DGID_CHECK=n")


@pytest.mark.parametrize("mtu, path_mtu", [
    (9000, 4096), pytest.param(1500, 1024, marks=pytest.mark.long)])
def test_over_four_hosts(user, manual, mtu, path_mtu):
    options = f"--bind-to none {OVER_UCX} ./rank.sh"
    assert options in manual
    hosts = ",".join(f"198.51.100.{number}:2" for number in range(1, 5))
    (user.home / "job").write_text(f"""
        dumpcap -q -i switch -f udp -s 128 -B 16 -w wire.pcapng 2>dumpcap.log &
        trap "kill $!; wait" EXIT
        until grep -qs ^File: dumpcap.log; do kill -0 $!; sleep 0.05; done
        mpirun.openmpi --allow-run-as-root --mca plm_rsh_agent $PWD/remote \\
            --mca mpi_yield_when_idle 1 --host {hosts} {options} ./openmpi
        # dumpcap would drop the frames that it has not read yet.
        until grep -q end-of-job wire.pcapng; do
            kill -0 $!; bash -c 'echo end-of-job >/dev/udp/198.51.100.1/9'; sleep 0.1
        done""")
    output = user.run(f"rm -f dumpcap.log; unshare --map-root-user --net --mount ./hosts.sh {mtu} "
                      "sh -e job")
    assert_all_parts_passed(output, 8)

    # What Wireshark makes of the frames that the bridge has forwarded.
    rows = subprocess.check_output(
        "tshark -r wire.pcapng -Y infiniband.bth -T fields -e ip.src -e ip.dst -e udp.length",
        shell=True, cwd=user.home, text=True)
    packets = [row.split() for row in rows.splitlines()]
    host_of = {f"192.0.2.{rank + 1}": rank // 2 for rank in range(8)}
    full_pairs = {(host_of[source], host_of[destination])
                  for source, destination, length in packets if int(length) > 1024}
    assert full_pairs >= set(itertools.permutations(range(4), 2))
    assert path_mtu < max(int(length) for _, _, length in packets) < path_mtu + 100


def test_an_idle_card_on_af_packet_sleeps(user):
    (user.home / "job").write_text("""
        : >rping.log
        rdmadev-run --verbose --dev emu_mlx5,port=[net_af_packet0,iface=port1],ip=192.0.2.1/24 \\
            -- rping -s 2>rping.log &
        trap "kill $!; wait" EXIT
        until grep -q listening rping.log; do kill -0 $!; sleep 0.05; done
        count_sleeps() { cat /proc/$!/task/*/status | awk '/^voluntary/ {n += $2} END {print n}'; }
        start=$(date +%s%N) before=$(count_sleeps)
        sleep 0.5
        echo sleeps $(($(count_sleeps) - before)) ms $((($(date +%s%N) - start) / 1000000))""")
    output = user.run("unshare --map-root-user --net --mount ./hosts.sh 1500 sh -e job")
    sleeps, milliseconds = map(int, re.search(r"sleeps (\d+) ms (\d+)", output).groups())
    # It wakes every 10 ms to look at the carrier. Polling for frames would take 100 times as many.
    assert 0 < sleeps < milliseconds
