"""From the bytes of a text file to the plain form that DuckDB reads reliably."""

import gzip
import re
from pathlib import Path
from typing import Any, TextIO

from hgrec_jax.errors import HgrecError

ENCODING_FIX = "give its encoding with encoding= or --encoding, such as cp1252 or utf-16"
_FIRST_BYTES = {
    rb"SQLite format 3": "an SQLite database",
    rb".{8}DUCK": "a DuckDB database",
    rb"ARROW1|FEA1": "a Feather file",
    rb"PAR1": "Parquet under another name",
    rb"PK\x03\x04": "a zip or a workbook under another name",
    rb"\x1f\x8b": "gzip under another name",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed with bzip2, xz or Zstandard",
}


def open_text(path: Path, encoding: str | None = None, errors: str = "strict") -> TextIO:
    """Every kind of line ending reads as a line feed."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding=encoding or "utf-8-sig", errors=errors)


def plain_copy(path: Path, encoding: str | None, folder: Path) -> Path:
    """The same text in UTF-8, with line feeds and no byte-order marks, and with gzip's checksum checked."""
    with path.open("rb") as file:
        head = file.read(16) if path.suffix.lower() != ".gz" else b""
    for start, kind in _FIRST_BYTES.items():
        if re.match(start, head, re.DOTALL):
            raise HgrecError(f"this is {kind}; give its table as a .csv, .csv.gz or .parquet file")
    try:
        # With no encoding given, a bad byte is passed on, so that the error can name its line.
        source = open_text(path, encoding, "strict" if encoding else "surrogateescape")
    except LookupError:
        raise HgrecError(f"there is no encoding {encoding!r}; {ENCODING_FIX}") from None
    with source, (copy := folder / "plain.txt").open("w", encoding="utf-8", errors="surrogateescape") as file:
        while text := source.read(2**20):
            file.write(text.replace("\ufeff", ""))
    return copy
