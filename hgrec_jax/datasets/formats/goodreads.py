"""The UCSD Goodreads interactions. Every book on a shelf counts as an event, read or not."""

import glob
import tempfile
from pathlib import Path

import duckdb

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.datasets.formats.files import find_file, read_published, wrong_format
from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.text_table import connect

EXPECTED = "a whole Goodreads interactions file (a JSON object a line, with user_id, book_id and date_added)"
FIELDS = dict.fromkeys(("user_id", "book_id", "date_added"), "VARCHAR")


def read_goodreads(source: Path) -> Interactions:
    path = find_file(source, "goodreads_interactions_*.json.gz", "goodreads_interactions_*.json")
    # By way of Parquet, Python never holds a string for each event.
    with tempfile.TemporaryDirectory() as scratch:
        table = str(Path(scratch) / "events.parquet")
        try:
            with connect() as db:
                name = glob.escape(str(path.absolute()))
                db.read_json(name, columns=FIELDS, format="newline_delimited").write_parquet(table)
        except duckdb.Error as error:
            raise wrong_format(path, EXPECTED) from error
        try:
            return read_published(table, user=0, item=1, time=2, time_format="%a %b %d %H:%M:%S %z %Y")
        except HgrecError as error:
            raise HgrecError(str(error).replace(table, str(path))) from None
