"""Our libraries answer the probes as Linux and rdma-core do, or the difference has its reason."""

import pytest

import judge

pytestmark = [pytest.mark.guest, pytest.mark.linux_6_1]

EVERY_PROBE = "."


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("probes")
    for boot in judge.BOOTS:
        judge.ask_linux(boot, EVERY_PROBE, folder)
    for name in judge.OURS:
        judge.ask_ours(name, EVERY_PROBE, folder)
    return folder


@pytest.mark.parametrize("on", judge.COMPARISONS)
def test_every_difference_has_its_reason(folder, on):
    assert list(map(str, judge.unexplained(judge.differences(on, EVERY_PROBE, folder)))) == []


def test_every_reason_is_still_needed(folder):
    assert judge.stale([each for on in judge.COMPARISONS
                        for each in judge.differences(on, EVERY_PROBE, folder)]) == []


def test_every_probe_runs_to_its_end_on_linux(folder):
    """A probe that broke down alike on both sides would otherwise pass."""
    links = [judge.answers_of(name, EVERY_PROBE, folder)
             for name in ("linux-mlx5", "linux-mlx5-ib")]
    assert links[0] and links[0].keys() == links[1].keys()
    for probe in links[0]:
        ends = {answers[probe]["end"] for answers in links}
        assert "reached" in ends, probe
        assert all(end == "reached" or end.startswith("needs ") for end in ends), probe


def test_a_changed_answer_and_a_missing_one_are_noticed(folder):
    linux = judge.answers_of("linux-mlx5", "cm.idle_channel", folder)
    changed = {"cm.idle_channel": linux["cm.idle_channel"] | {"poll": "4"}}
    del changed["cm.idle_channel"]["descriptor flags"]
    found = judge.unexplained(judge.compare("mlx5", linux, changed))
    assert [(each.question, each.ours) for each in found] == [
        ("descriptor flags", judge.NO_ANSWER), ("poll", "4")]
