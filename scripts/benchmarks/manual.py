"""What --write-docs puts into docs/performance.md: figures, and no goals."""

import re
import statistics
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from . import REPOSITORY, BenchError
from .results import Table, markdown
from .summary import side_by_side

PAGE = REPOSITORY / "docs/performance.md"


def instructions(table: Table) -> str:
    """A row for each driver, and a column for each interface. Each cell covers all of its cases."""
    ratios: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in table.rows:
        family, style = row.work.partition(":")[0].split()
        ratios[family, row.peer.name][style].append(row.ratio)
    styles = ("native", "classic", "extended")
    cells = [["Driver", "Peer", "Cases", *map(str.title, styles)]]
    for names, of_style in ratios.items():
        cells.append([*names, str(len(of_style["native"])), *(
            f"{statistics.median(cases):.0%} ({min(cases):.0%} to {max(cases):.0%})"
            for cases in (of_style[style] for style in styles))])
    return (f"{table.title}, as a share of the peer's. Less is better. Each cell has the median "
            f"case, and the range:\n\n{markdown(cells)}")


def soft_roce(table: Table) -> str:
    return f"{table.title}:\n\n" + markdown([
        ["Work", "rdmadev against Soft-RoCE"],
        *([row.work, side_by_side(row)] for row in table.rows if row.peer.name == "Soft-RoCE")])


# The tables that the page has, by their keys. The others are only printed.
SECTIONS: dict[str, Callable[[Table], str]] = {
    "summary": str, "instructions": instructions, "guest": soft_roce}


def write_into(page: Path, table: Table) -> None:
    if table.key not in SECTIONS or not table.rows:
        return
    place = re.compile(rf"(?<=<!-- {table.key} -->\n).*?(?=<!-- end -->)", re.S)
    section = SECTIONS[table.key](table)
    text, count = place.subn(lambda _: f"{section}\n\n", page.read_text(), count=1)
    if count != 1:
        raise BenchError(f"{page} has no place marked <!-- {table.key} -->")
    page.write_text(text)
