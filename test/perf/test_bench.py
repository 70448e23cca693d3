"""scripts/bench compares like with like."""

import json
import runpy
import subprocess
from types import SimpleNamespace

import pytest


@pytest.fixture
def bench(repository):
    return SimpleNamespace(**runpy.run_path(str(repository / "scripts/bench")))


def test_ratios_stay_within_a_placement(bench):
    latency, rate = bench.RATIOS[:2]
    near, far, moved = (100, 110), (400, 380), (100, 400)
    samples = [bench.Sample(*sample) for sample in [
        (latency.measure, 0.5, near), (latency.measure, 0.6, near), (latency.measure, 9, near),
        (latency.baseline, 0.2, near), (latency.baseline, 50, moved),
        (latency.measure, 5, far), (latency.baseline, 1, far),
        (rate.measure, 10, near), (rate.baseline, 10, far)]]
    rows = bench.summarize([latency, rate], samples)
    assert [(row["name"], row["crossing_ns"], round(row["ratio"], 6), row["met"])
            for row in rows] == [("latency", 105, 3, True), ("latency", 390, 5, False)]
    assert (rows[0]["measure"]["low"], rows[0]["measure"]["high"]) == (0.5, 9)


@pytest.mark.plain_build
def test_scaling_is_measured(repository):
    result = subprocess.run([repository / "scripts/bench", "--only=scaling", "--json"],
                            capture_output=True, text=True, timeout=300)
    rows = json.loads(result.stdout)["scaling"]
    assert len(rows) == 2 and all(row["ratio"] > 0 for row in rows)
    assert result.returncode == (0 if all(row["met"] for row in rows) else 1)
