"""GroupLens's MovieLens ratings, zipped or not. Every rating counts as an event, whatever its stars."""

import tempfile
from pathlib import Path

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.datasets.formats.files import find_file, holds_ratings, layout_of, read_published, wrong_format
from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.opening import MOVIELENS_RATINGS, naming, unzipped

EXPECTED = "a MovieLens zip or its ratings file (user, movie, rating, time)"


def read_movielens(source: Path) -> Interactions:
    path = find_file(source, *MOVIELENS_RATINGS, "ml-*.zip")
    if path.suffix.lower() != ".zip":
        return _read_ratings(path)
    with tempfile.TemporaryDirectory() as scratch:  # the data folder may be read-only
        with naming(path):
            ratings = unzipped(path, scratch)
        try:
            return _read_ratings(ratings)
        except HgrecError as error:
            raise HgrecError(str(error).replace(scratch, str(path))) from None


def _read_ratings(path: Path) -> Interactions:
    if not holds_ratings(layout_of(path, EXPECTED)):
        raise wrong_format(path, EXPECTED)
    return read_published(path, user=0, item=1, time=3)
