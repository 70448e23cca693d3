import re
import subprocess

import pytest


@pytest.mark.plain_build
def test_it_prints_verified_figures(repository):
    result = subprocess.run([repository / "scripts/demo"], capture_output=True, text=True,
                            check=False)
    assert result.returncode == 0, result.stderr
    assert len(re.findall(r"\d +(?:yes|no) +yes$", result.stdout, re.M)) == 3
    assert re.search(r"^ *randread .* [1-9]\d* +0$", result.stdout, re.M)
