"""GroupLens's MovieLens ratings, zipped or not. Every rating counts as an event, whatever its stars."""

import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from hgrec_jax.data.formats.files import find_file, holds_ratings, layout_of, wrong_format
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.reading import read_interactions
from hgrec_jax.errors import HgrecError

EXPECTED = "a MovieLens zip or its ratings file (user, movie, rating, time)"
RATINGS = ("u.data", "ratings.dat", "ratings.csv")


def read_movielens(source: Path) -> Interactions:
    path = find_file(source, *RATINGS, "ml-*.zip")
    if path.suffix.lower() != ".zip":
        return _read_ratings(path)
    with tempfile.TemporaryDirectory() as scratch:  # the data folder may be read-only
        ratings = _unzip_ratings(path, Path(scratch))
        try:
            return _read_ratings(ratings)
        except HgrecError as error:
            raise HgrecError(str(error).replace(scratch, str(path))) from None


def _read_ratings(path: Path) -> Interactions:
    if not holds_ratings(layout_of(path, EXPECTED)):
        raise wrong_format(path, EXPECTED)
    return read_interactions(path, user=0, item=1, time=3)


def _unzip_ratings(path: Path, folder: Path) -> Path:
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.namelist():
                if (name := PurePosixPath(member).name) in RATINGS:
                    with archive.open(member) as packed, (folder / name).open("wb") as unpacked:
                        shutil.copyfileobj(packed, unpacked)
                    return folder / name
    except (zipfile.BadZipFile, zlib.error, OSError) as error:
        raise HgrecError(f"{path}: cannot be unzipped ({error}); get the file again") from error
    raise wrong_format(path, EXPECTED)
