"""rdmadev-run's own behaviour."""

import os
import subprocess

import pytest
from launcher import Fabric


@pytest.fixture
def fabric(build, tmp_path):
    with Fabric(build, tmp_path) as made:
        yield made


def hold_member(fabric):
    return fabric.start("sleep 600").until_it_says("the device is")


def test_runs_get_addresses_in_order_and_take_one_that_is_free_again(fabric):
    first, second = hold_member(fabric), hold_member(fabric)
    assert "ip=192.0.2.1/24" in first.text()
    assert "ip=192.0.2.2/24" in second.text()
    assert "ip=192.0.2.3/24" in fabric.start("true").output()
    assert "ip=192.0.2.77/24" in fabric.start("true", "--address", "192.0.2.77").output()
    taken = fabric.start("true", "--address", "192.0.2.2")
    assert taken.status() == 125 and "192.0.2.2 is taken" in taken.text()
    first.process.kill()
    first.status()
    assert "ip=192.0.2.1/24" in fabric.start("true").output()


def test_fabrics_are_apart(fabric, build, tmp_path_factory):
    hold_member(fabric)
    with Fabric(build, tmp_path_factory.mktemp("other")) as other:
        assert "ip=192.0.2.1/24" in other.start("true").output()


def test_the_fabrics_are_closed_to_other_users(fabric):
    hold_member(fabric)
    assert os.stat(f"/dev/shm/rdmadev-{os.geteuid()}").st_mode & 0o777 == 0o700


def test_the_users_keys_win(fabric):
    text = fabric.start("true", "--dev", "emu_mlx4,ip=198.51.100.7/24").output()
    assert text.count("ip=") == 1


def test_the_status_is_the_programs(fabric):
    assert fabric.start(["sh", "-c", "exit 7"]).status() == 7


@pytest.mark.parametrize("words, status, cause", [
    ("", 125, "name a program"),
    ("--link token true", 125, "must be eth or ib"),
    ("--dev emu_mlx5 " * 9 + "true", 125, "a run takes up to 8"),
    ("--name a --name b true", 125, "--name is given more often than there are devices"),
    ("--address 1 --address 2 true", 125, "--address is given more often"),
    ("--dev emu_mlx5 --dev emu_mlx4 --name rdmadev1 true", 125, "two devices have the name"),
    ("--counters /proc/none true", 125, "--counters cannot write in /proc/none"),
    ("--fabric a --fabric b true", 125, "--fabric is given twice"),
    ("--name ../mlx5_0 true", 125, "--name takes 1 to 19"),
    ("--fabric a,b true", 125, "--fabric takes"),
    ("--fabric /no/such/folder true", 125, "cannot use the folder /no/such/folder"),
    ("--address 192.0.2.251 true", 125, "must be from 192.0.2.1 to 192.0.2.250"),
    ("--address 192.0.2.1 --dev emu_mlx5,ip=192.0.2.9 true", 125, "not both"),
    ("--dev 0000:00:00.0 --link ib true", 125, "for an emulated device"),
    ("--dev emu_mlx5,cable=a --fabric b true", 125, "gives the device a link"),
    ("--dev emu_mlx5,cable=a no-such-program", 127, "cannot run 'no-such-program'")])
def test_a_mistake_is_named(build, words, status, cause):
    result = subprocess.run([build / "apps/run/rdmadev-run", *words.split()], capture_output=True,
                            text=True, check=False)
    assert result.returncode == status
    assert cause in result.stderr


@pytest.mark.plain_build
def test_a_bad_key_is_named_when_the_program_opens_the_device(fabric):
    run = fabric.start("ibv_devinfo", "--dev", "emu_mlx5,colour=red")
    assert run.status() != 0
    assert any(line.startswith("rdmadev:") and "colour" in line for line in run.text().splitlines())


def in_private_shm(build, script):
    """Other tests' fabrics are out of sight there."""
    return subprocess.run(
        ["unshare", "-rm", "sh", "-ec", f"mount -t tmpfs none /dev/shm; {script}"],
        env={**os.environ, "PATH": f"{build / 'apps/run'}:{os.environ['PATH']}"},
        capture_output=True, text=True, timeout=120, check=False)


@pytest.mark.plain_build
def test_two_runs_with_no_options_find_each_other(build, tmp_path):
    log = tmp_path / "log"
    result = in_private_shm(build, f"""rdmadev-run -- ibv_devinfo
        rdmadev-run --verbose -- timeout 100 rping -s -C 3 2>{log} &
        until grep -q listening {log}; do sleep 0.1; done
        rdmadev-run -- rping -c -C 3 -V -v -a 192.0.2.1; wait $!""")
    assert result.returncode == 0, result.stderr
    assert "4119" in result.stdout and result.stdout.count("ping data") == 3


def test_a_folder_that_others_can_enter_is_refused(build):
    folder = f"/dev/shm/rdmadev-{os.geteuid()}"
    result = in_private_shm(build, f"mkdir -m 777 {folder}; rdmadev-run -- true")
    assert result.returncode == 125 and "closed to other users" in result.stderr


@pytest.mark.plain_build
def test_terminals_still_open_with_sysfs(fabric):
    fabric.start(["/usr/bin/python3", "-c", "import os; os.openpty()"], "--sysfs").output()
