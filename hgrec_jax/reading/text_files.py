"""From the bytes of a text file to the plain form that DuckDB reads reliably."""

import io
import re
from pathlib import Path
from typing import TextIO

import pyarrow as pa

from hgrec_jax.errors import HgrecError

ENCODING_FIX = (
    "give its encoding, such as cp1252 or utf-16, with encoding= or --encoding, "
    "or with the file's own flag such as --items-encoding"
)
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_FIRST_BYTES = {
    rb"SQLite format 3\0": "an SQLite database",
    rb".{8}DUCK.{0,16}\0": "a DuckDB database",
    rb"(ARROW1|FEA1)\0": "a Feather file",
    rb"PAR1\x15": "Parquet under another name",
    rb"PK\x03\x04": "a zip or a workbook under another name",
    rb"\x1f\x8b|BZh\d1AY|\x28\xb5\x2f\xfd": "gzip, bzip2 or Zstandard under another name",
    rb"\xfd7zXZ": "compressed with xz",
}


def open_text(path: Path, errors: str = "strict") -> TextIO:
    return io.TextIOWrapper(_open_bytes(path), "utf-8-sig", errors)


def plain_copy(path: Path, folder: Path, encoding: str | None, errors: str) -> Path:
    """The same text in UTF-8, with line feeds and no byte-order marks, and unpacked."""
    with _open_bytes(path) as source:  # only once, since it may be a pipe
        for start, kind in _FIRST_BYTES.items():
            if re.match(start, source.peek(16), re.DOTALL):
                raise HgrecError(f"this is {kind}; give its table as a .csv, .csv.gz or .parquet file")
        if encoding is None and b"\0" in source.peek(2)[:2]:
            raise HgrecError(f"not UTF-8 text; {ENCODING_FIX}")
        try:
            text = io.TextIOWrapper(source, encoding or "utf-8", errors)
        except LookupError:
            raise HgrecError(f"there is no encoding {encoding!r}; {ENCODING_FIX}") from None
        with (copy := folder / "plain.txt").open("w", encoding="utf-8", errors=errors) as file:
            while part := text.read(2**20):
                file.write(part.replace("\ufeff", ""))
    return copy


def _open_bytes(path: Path) -> io.BufferedReader:
    compression = COMPRESSIONS.get(path.suffix.lower())
    file = path.open("rb")
    return file if compression is None else io.BufferedReader(pa.CompressedInputStream(file, compression))
