"""The checks behind scripts/lint and scripts/test can fail."""

import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.plain_build


@pytest.fixture
def tool(repository):
    def run(name, *arguments):
        return subprocess.run([sys.executable, repository / "scripts/tools" / name, *arguments],
                              capture_output=True, text=True, check=False)
    return run


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize("source, spelling, header, allowed", [
    ("lib/mem/a.cpp", '"lib/base/b.hpp"', "lib/base/b.hpp", True),
    ("lib/base/a.cpp", '"lib/mem/b.hpp"', "lib/mem/b.hpp", False),
    ("lib/base/a.cpp", '"../mem/b.hpp"', "lib/mem/b.hpp", False),
    ("lib/emu/qemu/a.cpp", "<lib/mem/b.hpp>", "lib/mem/b.hpp", False),
    ("lib/emu/a.cpp", "<rdmadev.h>", "lib/rdmadev/include/rdmadev.h", False),
    ("lib/mem/a.cpp", '"test/support/b.hpp"', "test/support/b.hpp", False),
    ("lib/rdmadev/include/a.h", '"lib/base/b.hpp"', "lib/base/b.hpp", False),
    ("pmd/x/driver/a.cpp", '"pmd/x/hw/b.hpp"', "pmd/x/hw/b.hpp", True),
    ("pmd/x/driver/a.cpp", '"pmd/y/hw/b.hpp"', "pmd/y/hw/b.hpp", False),
    ("pmd/x/driver/a.cpp", '"pmd/y/driver/b.hpp"', "pmd/y/driver/b.hpp", False),
    ("pmd/x/driver/a.cpp", '"pmd/x/emu/b.hpp"', "pmd/x/emu/b.hpp", False),
    ("pmd/x/driver/a.cpp", '"lib/emu/b.hpp"', "lib/emu/b.hpp", False),
    ("pmd/x/emu/verbs/a.cpp", '"pmd/x/driver/b.hpp"', "pmd/x/driver/b.hpp", False),
    ("pmd/table.cpp", '"pmd/x/emu/b.hpp"', "pmd/x/emu/b.hpp", True),
    ("apps/perf/a.cpp", "<rdmadev.h>", "lib/rdmadev/include/rdmadev.h", True),
    ("apps/mad/a.cpp", '"lib/base/b.hpp"', "lib/base/b.hpp", False),
    ("apps/perf/a.cpp", '"apps/other/b.hpp"', "apps/other/b.hpp", False),
    ("apps/emu/a.cpp", '"lib/emu/b.hpp"', "lib/emu/b.hpp", True),
    ("apps/emu/a.cpp", '"pmd/x/driver/b.hpp"', "pmd/x/driver/b.hpp", False),
    ("lib/new/a.cpp", "<vector>", "lib/base/b.hpp", False),
    ("pmd/x/a.cpp", "<vector>", "lib/base/b.hpp", False),
])
def test_include_rules(tool, tmp_path, source, spelling, header, allowed):
    write(tmp_path / source, f"#include <span>\r\n #  include {spelling}\r\n")
    write(tmp_path / header)
    result = tool("check_includes.py", tmp_path)
    assert (result.returncode, result.stderr) == (0 if allowed else 1, "")
    assert (source in result.stdout) != allowed


PASS = "<testcase name='a'/>"
FAIL = "<testcase name='b'><failure/></testcase>"
SKIP = "<testcase name='c'><skipped message='no tshark'/></testcase>"
NO_DATA = "<testcase name='d'><skipped message='../shared is absent'/></testcase>"
DISABLED = "<testcase name='e' status='notrun'/>"


@pytest.mark.parametrize("cases, status, options, expected", [
    (PASS + PASS + SKIP, 0, [], (2, 0, 1)),
    (PASS + FAIL, 1, [], (1, 1, 0)),
    (PASS, 1, [], (1, 1, 0)),
    ("", 0, [], (1, 0, 0)),
    ("", 1, [], (0, 1, 0)),
    (PASS + NO_DATA, 0, ["--forbid-skips"], (1, 0, 1)),
    (SKIP + NO_DATA + DISABLED, 0, ["--forbid-skips"], (0, 2, 1)),
])
def test_summary(tool, tmp_path, cases, status, options, expected):
    write(tmp_path / "step/report.xml", f"<testsuite>{cases}</testsuite>")
    write(tmp_path / "step/status", f"{status}\n")
    result = tool("summary.py", *options, tmp_path)
    assert result.stdout.splitlines()[-1] == "{} passed, {} failed, {} skipped".format(*expected)
    assert result.returncode == (expected[1] > 0)


def test_no_results_is_a_failure(tool, tmp_path):
    assert tool("summary.py", tmp_path / "absent").returncode == 1


DOCUMENTED = """/** Adds a peer.
 * @param peer  The peer.
 * @return 0.
 * @threads Any.
 */
int rdmadev_new(int peer);
"""


@pytest.mark.long
@pytest.mark.parametrize("old, new, complaint", [
    ("", "", None),
    (DOCUMENTED[:DOCUMENTED.index("int")], "", "rdmadev_new() has no description"),
    (" * @param peer  The peer.\n", "", "rdmadev_new() has no @param peer"),
    ("  The peer.", "", "rdmadev_new() has no @param peer"),
    (" * @return 0.\n", "", "rdmadev_new() has no @return"),
    (" * @threads Any.\n", "", "rdmadev_new() has no @threads"),
    (" Any.", "", "rdmadev_new() has no @threads"),
    ("@return", "@param gone  Since removed.\n * @return", "'gone'"),  # Doxygen's own warning
])
def test_the_reference_needs_every_part(tool, repository, tmp_path, old, new, complaint):
    shutil.copytree(repository / "lib/rdmadev/include", tmp_path / "include")
    write(tmp_path / "include/rdmadev_new.h", DOCUMENTED.replace(old, new))
    result = tool("reference.py", tmp_path / "out", "--headers", tmp_path / "include")
    assert result.returncode == (complaint is not None), result.stderr
    assert complaint in result.stderr if complaint else result.stderr == ""
