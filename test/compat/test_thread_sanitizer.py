"""A correct program that is built with ThreadSanitizer gets no report from our libraries."""

import subprocess
from pathlib import Path

import pytest
from launcher import Fabric

pytestmark = pytest.mark.plain_build


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("threads") / "threads"
    subprocess.run(["cc", "-g", "-fsanitize=thread", Path(__file__).with_name("threads.c"),
                    "-libverbs", "-o", path], check=True)
    return path


def start(fabric, *words):
    # GCC 12's sanitizer cannot start in every layout that newer kernels randomise.
    return fabric.start(["setarch", "--addr-no-randomize", *words])


@pytest.mark.parametrize("family", ["mlx5", "mlx4", "qedr"])
def test_a_correct_program_is_clean(build, tmp_path, program, family):
    with Fabric(build, tmp_path, "--dev", f"emu_{family}") as fabric:
        text = start(fabric, program).output()
    assert "every message arrived" in text
    assert "ThreadSanitizer" not in text


def test_the_programs_own_race_is_still_found(build, tmp_path, program):
    with Fabric(build, tmp_path) as fabric:
        run = start(fabric, program, "race")
        assert run.status() != 0
    assert "Location is global 'shared_counter'" in run.text()
