"""A minute of real processes on a fabric."""

import re
import subprocess

import pytest

pytestmark = pytest.mark.long


def test_traffic_outlasts_faults_and_kills(repository):
    report = subprocess.run([repository / "scripts/soak", "--processes", "1"], check=True,
                            stdout=subprocess.PIPE, text=True).stdout
    failures, kills = re.search(r"(\d+) failures were told, .* (\d+) kills", report).groups()
    assert int(failures) > 0 and int(kills) > 0
