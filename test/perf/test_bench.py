"""scripts/bench compares like with like."""

import importlib
import json
import runpy
import subprocess

import pytest


@pytest.fixture
def host(repository, monkeypatch):
    monkeypatch.syspath_prepend(repository / "scripts")
    return importlib.import_module("benchmarks.host")


@pytest.fixture
def tables(host):
    latency, rate = host.COMPARISONS["latency"] + host.COMPARISONS["rate"]
    latency_wire, rate_wire = (next(iter(comparison.peers)) for comparison in (latency, rate))
    near, far, moved = (100, 110), (400, 380), (100, 400)
    return host.tabulate([latency, rate], [host.Sample(*sample) for sample in [
        (latency.ours, 0.25, near), (latency.ours, 0.3, near), (latency.ours, 9, near),
        (latency_wire, 0.2, near), (latency_wire, 50, moved),
        (latency.ours, 5, far), (latency_wire, 1, far),
        (rate.ours, 10, near), (rate_wire, 10, far)]])


def test_ratios_stay_within_a_placement(tables):
    assert [(table.key, round(row.ratio, 6), row.met) for table in tables
            for row in table.rows] == [("near", 1.5, True), ("far", 5, False)]
    assert "0.3 (0.25–9, n=3)" in str(tables[0])


def test_a_goal_without_samples_is_not_met(tables):
    assert "write-bw" in tables[0].unmeasured[0]
    assert not tables[0].is_good()


def test_tables_replace_their_place_in_the_page(repository, tmp_path, tables):
    write_into = runpy.run_path(str(repository / "scripts/bench"))["write_into"]
    page = tmp_path / "page.md"
    page.write_text("a\n<!-- near -->\n<!-- end -->\nb\n<!-- far -->\nkept\n<!-- end -->\n")
    write_into(page, tables[0])
    assert page.read_text() == (f"a\n<!-- near -->\n{tables[0]}\n\n<!-- end -->\nb\n"
                                "<!-- far -->\nkept\n<!-- end -->\n")


@pytest.mark.plain_build
def test_scaling_is_measured(repository):
    result = subprocess.run([repository / "scripts/bench", "--only=scaling", "--json"],
                            capture_output=True, text=True, timeout=300)
    rows = json.loads(result.stdout)["scaling"]["rows"]
    assert len(rows) == 2 and all(row["ratio"] > 0 for row in rows)
    assert result.returncode == (0 if all(row["met"] for row in rows) else 1)
