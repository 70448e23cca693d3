"""The dozen end-to-end figures that docs/performance.md shows. The slowest cases are among them."""

from dataclasses import dataclass, replace

from . import goals
from .comparisons import Reading, reading, ucx
from .placement import Sample, by_placement, median_crossing_ns, processor_name
from .programs import LATENCY, RATE, UNITS, EventPingPong, NvmeReads, Program
from .results import Row, Table, markdown, short


@dataclass(frozen=True)
class Line:
    work: str
    ours: Reading
    peer: Reading


@dataclass
class Summary(Table):
    """Prints a column for each placement, where other tables have a row."""
    text: str = ""

    def __str__(self) -> str:
        return self.text


def lines() -> list[Line]:
    def against_ucx(work: goals.Work, ours: Reading) -> Line:
        return Line(work.name, ours, ucx(work.figure, work.size))

    bulk, write_rate, latency = goals.BULK[0], goals.WRITE_RATE, goals.SEND_LATENCY
    return [
        against_ucx(bulk, bulk.native()),
        against_ucx(bulk, bulk.stock()),
        against_ucx(write_rate, write_rate.native()),
        against_ucx(write_rate, write_rate.stock()),
        against_ucx(goals.SEND_RATE, goals.SEND_RATE.native()),
        against_ucx(goals.READ_RATE, goals.READ_RATE.stock()),
        against_ucx(latency, latency.native()),
        against_ucx(latency, latency.stock()),
        Line("8-byte WRITE latency, watching memory", goals.WRITE_LATENCY.stock(),
             ucx(LATENCY, 8, "tcp")),
        Line("Round trip, sleeping on events",
             reading("`ibv_rc_pingpong -e`", LATENCY, EventPingPong()), goals.UNIX_SOCKET),
        Line("4 KiB NVMe random reads", reading("`rdmadev-nvmf`", RATE, NvmeReads()),
             replace(goals.PAGE_WRITES.native(), name="our 4 KiB WRITEs")),
        Line(f"{bulk.name}, on memif", bulk.native(link="memif"),
             goals.wire(bulk.figure, bulk.size))]


def programs(chosen: list[Line]) -> list[Program]:
    return [program for line in chosen for program in line.ours.programs + line.peer.programs]


def side_by_side(row: Row) -> str:
    """Says which is faster in words, since a larger time is worse and a larger rate better."""
    speed = 1 / row.ratio if row.unit == UNITS[LATENCY] else row.ratio
    times = f"{max(speed, 1 / speed):.1f}"
    words = "the same" if times == "1.0" else f"{times}× {'faster' if speed > 1 else 'slower'}"
    return f"{short(row.ours.median)} vs {short(row.peer.median)} {row.unit}: {words}"


def tabulate(chosen: list[Line], samples: list[Sample]) -> Summary:
    """A placement that never occurred gets no column. A line without samples stays, and says so."""
    groups = {placement: group for placement, group in by_placement(samples).items() if group}
    table = Summary("summary", f"rdmadev against each peer ({processor_name()})")
    cells = [["Work", "Program", "Peer",
              *(f"{placement.title()} cores ({median_crossing_ns(group):.0f} ns)"
                for placement, group in groups.items())]]
    for line in chosen:
        name = f"{line.work}, {line.ours.name}"
        rows: dict[str, Row] = {}
        for placement, group in groups.items():
            if (ours := line.ours.among(group)) and (peer := line.peer.among(group)):
                rows[placement] = Row(f"{name}, {placement}", UNITS[line.peer.figure], ours, peer)
        table.rows += rows.values()
        if not rows:
            table.unmeasured.append(name)
        cells.append([line.work, line.ours.name, line.peer.name,
                      *(side_by_side(rows[placement]) if placement in rows else "no sample"
                        for placement in groups)])
    table.text = f"{table.title}:\n\n{markdown(cells)}"
    return table
