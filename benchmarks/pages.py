"""The tables in the docs that a benchmark writes."""

import re
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).parents[1]


def markdown_table(rows: list[list[str]]) -> str:
    """Nothing, for a header alone."""
    if len(rows) == 1:
        return ""
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def with_tables(page: str, table: Callable[[str], str]) -> str:
    """The page with `table(NAME)` between each `<!-- table NAME -->` and `<!-- end -->`."""
    return re.sub(r"(?s)(<!-- table (\w+) -->\n).*?(<!-- end -->)", lambda m: m[1] + table(m[2]) + m[3], page)


def rewrite(page: Path, table: Callable[[str], str]) -> None:
    page.write_text(with_tables(page.read_text("utf-8"), table), "utf-8")


def processor(hardware: str) -> str:
    """A word for the table, from the whole description that is kept with a run."""
    device = hardware.partition(" (")[0]
    return next((word for word in ("EPYC", "Xeon") if word in hardware and device == "cpu"), device)
