"""The pytest example of docs/fabric.md works as it stands."""

import os
import re
import subprocess
import sys

import pytest


@pytest.mark.plain_build
def test_the_documented_example_passes(repository, build, fabric, tmp_path):
    page = (repository / "docs/fabric.md").read_text()
    (tmp_path / "test_cut.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    result = subprocess.run(
        [*fabric.launcher, "--require-traffic", "--", sys.executable, "-m", "pytest", "-q"],
        cwd=tmp_path, env={**os.environ, "PATH": f"{build / 'apps/fabric'}:{os.environ['PATH']}"},
        capture_output=True, text=True, timeout=300)
    assert result.returncode == 0 and "1 passed" in result.stdout, result.stdout + result.stderr
