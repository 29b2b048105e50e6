"""A report as one HTML file, with no script and nothing to fetch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from hgrec_jax.errors import HgrecError
from hgrec_jax.files import replacing

_MARK = '<meta name="generator" content="hgrec report">'


def check_replaceable(file: Path) -> None:
    if file.suffix.lower() not in (".html", ".htm"):
        raise HgrecError(f"a report is HTML; give --out a name that ends in .html, not {file}")
    if file.exists() and file.stat().st_size and _MARK.encode() not in file.read_bytes():
        raise HgrecError(f"{file} is no report and would be overwritten; move it, or choose another --out")


def write_page(file: Path, contents: Mapping[str, Any]) -> None:
    """A new one with customers' items can be read by its owner alone."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("hgrec_jax", "report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html").render(contents)
    with replacing(file, private=bool(contents.get("samples"))) as opened:
        opened.write(page.encode(errors="replace"))
