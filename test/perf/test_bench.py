"""scripts/bench compares like with like."""

import importlib
import json
import runpy
import subprocess

import pytest

NEAR, FAR, MOVED = (100, 110), (400, 380), (100, 400)


@pytest.fixture
def module(repository, monkeypatch):
    monkeypatch.syspath_prepend(repository / "scripts")
    return lambda name: importlib.import_module(f"benchmarks.{name}")


@pytest.fixture
def tables(module):
    """Words stand for the programs. The latency's peer has two builds, of which "new" is faster."""
    comparisons, goal = module("comparisons"), module("results").Goal
    latency = comparisons.Comparison(
        "Latency", "fabric", comparisons.reading("ours", "p50_us", "lat"),
        {comparisons.Reading("peer", "p50_us", ("old", "new")): goal(2, at_most=True, far=3)},
        comparisons.NATIVE)
    rate = comparisons.Comparison(
        "Rate", "memif", comparisons.reading("ours", "mmsg_per_s", "rate"),
        {comparisons.reading("wire", "mmsg_per_s", "wire"): goal(1)})
    return comparisons.tabulate([latency, rate], [
        comparisons.Sample(program, {"p50_us": value, "mmsg_per_s": value}, crossing)
        for program, value, crossing in [
            ("lat", 0.25, NEAR), ("lat", 0.3, NEAR), ("lat", 9, NEAR),
            ("old", 0.6, NEAR), ("new", 0.2, NEAR), ("new", 50, MOVED),
            ("lat", 5, FAR), ("old", 2, FAR), ("new", 1, FAR),
            ("rate", 10, NEAR), ("wire", 10, FAR)]])


def test_ratios_are_to_the_faster_peer_within_a_placement(tables):
    assert [(table.key, row.link, round(row.ratio, 6), row.goal.ratio, row.met) for table in tables
            for row in table.rows] == [("near", "fabric", 1.5, 2, True),
                                       ("far", "fabric", 5, 3, False)]
    assert "0.3 (0.25–9, n=3)" in str(tables[0])


def test_a_goal_without_samples_is_not_met(tables):
    assert "Rate" in tables[0].unmeasured[0]
    assert not tables[0].is_good()


def test_the_page_gets_figures_and_links_but_no_verdicts(repository, tmp_path, tables):
    write_into = runpy.run_path(str(repository / "scripts/bench"))["write_into"]
    page = tmp_path / "page.md"
    page.write_text("a\n<!-- near -->\n<!-- end -->\nb\n<!-- far -->\nkept\n<!-- end -->\n")
    write_into(page, tables[0])
    assert page.read_text() == (f"a\n<!-- near -->\n{tables[0].for_manual()}\n\n<!-- end -->\nb\n"
                                "<!-- far -->\nkept\n<!-- end -->\n")
    assert "| Latency | fabric | µs   | 0.3 (1.5×) | peer | 0.2        |\n" in page.read_text()


def test_a_program_that_fails_does_not_end_the_run(module, monkeypatch, capsys):
    placement = module("placement")
    monkeypatch.setattr(placement, "crossing_ns", lambda cpus: 100)

    class Broken:
        def run(self, cpus):
            raise placement.BenchError("it broke")

    class Working:
        def run(self, cpus):
            return {"p50_us": 1}

    samples = placement.take_samples([Broken(), Working()], 0, [0, 1])
    assert [sample.figures for sample in samples] == [{"p50_us": 1}]
    assert "it broke" in capsys.readouterr().err


@pytest.mark.plain_build
def test_scaling_is_measured(repository):
    result = subprocess.run([repository / "scripts/bench", "--only=scaling", "--json"],
                            capture_output=True, text=True, timeout=300)
    rows = json.loads(result.stdout)["scaling"]["rows"]
    assert len(rows) == 2 and all(row["ratio"] > 0 for row in rows)
    assert result.returncode == (0 if all(row["met"] for row in rows) else 1)
