"""A unity build hides a missing include, and a use of another file's private function."""

import subprocess

import pytest

# Linking the shared ones shows that nothing is undefined.
LIBRARIES = ["rdmadev:shared_library", "ibverbs", "rdmacm", "ibumad", "nvmf_commands", "nvmf_rdma"]


@pytest.mark.long
@pytest.mark.plain_build
def test_the_libraries_build_from_separate_files(repository, tmp_path):
    subprocess.run(["meson", "setup", "-Dunity=off", "-Doptimization=0", "-Dtests=false", tmp_path,
                    repository], check=True)
    subprocess.run(["meson", "compile", "-C", tmp_path, "--ninja-args=-k0", *LIBRARIES], check=True)
    assert list(tmp_path.rglob("*.o")) and not list(tmp_path.rglob("*-unity*"))
