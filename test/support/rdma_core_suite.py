"""rdma-core's own tests, from python3-pyverbs."""

import gzip
import re
import subprocess
from pathlib import Path

SUITE = Path("/usr/share/doc/rdma-core/tests")


def version():
    answer = subprocess.check_output(["dpkg-query", "-Wf", "${Version}", "python3-pyverbs"])
    return int(answer.split(b".")[0])


def unpack(folder, is_wanted):
    """Debian ships the suite as documentation, partly compressed."""
    for path in SUITE.glob("*.py*"):
        name = path.name.removesuffix(".gz")
        if not name.startswith("test_") or is_wanted(name.removeprefix("test_")[:-len(".py")]):
            opener = gzip.open if path.suffix == ".gz" else open
            with opener(path, "rb") as source:
                (folder / name).write_bytes(source.read())


def results(output):
    """"ok", or "skipped" and the reason, for each test of a run with -v that has no failure."""
    # A result follows the test's name, or the first line of its description.
    found = dict(re.findall(r"^\w+ \((tests\.\S+)\)(?:\n.*?)? \.\.\. (?:.*\n)??(ok|skipped.*)$",
                            output, re.MULTILINE))
    assert f"Ran {len(found)} tests" in output
    return found
