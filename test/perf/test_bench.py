"""scripts/bench compares like with like."""

import importlib
import json
import re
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
        {comparisons.Reading("peer", "p50_us", ("old", "new")): goal(2, at_most=True, far=3)})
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


def cells_of(text):
    return [[cell.strip() for cell in line.split("|")[1:-1]]
            for line in text.splitlines() if line.startswith("| ") and "---" not in line]


@pytest.fixture
def summarize(module):
    """Takes samples of the programs "lat" and "rate", and of their peers "ucx" and "wire"."""
    summary, reading = module("summary"), module("comparisons").reading
    lines = [summary.Line(work, reading("ours", figure, ours), reading("peer", figure, peer))
             for work, figure, ours, peer in [("Latency", "p50_us", "lat", "ucx"),
                                              ("Rate", "mmsg_per_s", "rate", "wire")]]
    return lambda *samples: summary.tabulate(lines, [
        summary.Sample(program, {"p50_us": value, "mmsg_per_s": value}, crossing)
        for program, value, crossing in samples])


def test_the_summary_says_which_is_faster_in_each_placement(summarize):
    table = summarize(("lat", 0.6, NEAR), ("ucx", 0.1, NEAR),
                      ("rate", 30, NEAR), ("wire", 10, NEAR),
                      ("lat", 1, FAR), ("ucx", 1.02, FAR), ("rate", 2, FAR), ("wire", 8, FAR),
                      ("lat", 0.01, MOVED))
    assert cells_of(str(table)) == [
        ["Work", "Program", "Peer", "Near cores (105 ns)", "Far cores (390 ns)"],
        ["Latency", "ours", "peer", "0.6 vs 0.1 µs: 6.0× slower", "1 vs 1.02 µs: the same"],
        ["Rate", "ours", "peer", "30 vs 10 M/s: 3.0× faster", "2 vs 8 M/s: 4.0× slower"]]
    assert table.is_good()


def test_the_summary_hides_no_line_that_lacks_samples(summarize):
    table = summarize(("lat", 1, FAR), ("ucx", 2, FAR), ("wire", 8, FAR))
    assert [row[3:] for row in cells_of(str(table))] == [
        ["Far cores (390 ns)"], ["1 vs 2 µs: 2.0× faster"], ["no sample"]]
    assert not table.is_good()


def test_the_page_gets_the_summary_and_no_goals(module, tmp_path, tables, summarize):
    page = tmp_path / "page.md"
    before = "a\n<!-- summary -->\nold\n<!-- end -->\nb\n<!-- guest -->\nkept\n<!-- end -->\n"
    page.write_text(before)
    for table in (*tables, summarize(("lat", 1, MOVED))):
        module("manual").write_into(page, table)
    assert page.read_text() == before
    summary = summarize(("lat", 1, FAR), ("ucx", 2, FAR))
    module("manual").write_into(page, summary)
    assert page.read_text() == before.replace("old\n", f"{summary}\n\n")


def test_the_page_gets_the_whole_range_of_instruction_counts(module):
    results = module("results")
    table = results.Table("instructions", "Instructions", [
        results.Row(f"mlx5 {style}: shape {count}", "each", results.Figure.of("", [count + more]),
                    results.Figure.of("libmlx5", [100]))
        for style, more in [("extended", 2), ("native", 0), ("classic", 1)]
        for count in (200, 30, 60)])
    assert cells_of(module("manual").instructions(table)) == [
        ["Driver", "Peer", "Cases", "Native", "Classic", "Extended"],
        ["mlx5", "libmlx5", "3", "60% (30% to 200%)", "61% (31% to 201%)", "62% (32% to 202%)"]]


def test_the_page_has_a_place_for_each_table_and_the_summarys_lines(module, monkeypatch):
    monkeypatch.setattr(module("comparisons"), "ucx_programs", lambda: ["ucx_perftest"])
    manual = module("manual")
    places = dict(re.findall(r"<!-- (\w+) -->\n(.*?)<!-- end -->", manual.PAGE.read_text(), re.S))
    assert places.keys() == manual.SECTIONS.keys()
    assert [row[:3] for row in cells_of(places["summary"])[1:]] == [
        [line.work, line.ours.name, line.peer.name] for line in module("summary").lines()]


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


def test_the_limit_of_near_can_be_set(module, monkeypatch):
    placement = module("placement")
    monkeypatch.setattr(placement, "crossing_ns", lambda cpus: 125)

    class Working:
        def run(self, cpus):
            return {}

    assert [placement.take_samples([Working()], 0, [0, 1], *limit)[0].placement
            for limit in ([], [100])] == ["near", "far"]


@pytest.mark.plain_build
def test_scaling_is_measured(repository):
    result = subprocess.run([repository / "scripts/bench", "--only=scaling", "--json"],
                            capture_output=True, text=True, timeout=300)
    rows = json.loads(result.stdout)["scaling"]["rows"]
    assert len(rows) == 2 and all(row["ratio"] > 0 for row in rows)
    assert result.returncode == (0 if all(row["met"] for row in rows) else 1)
