"""SNAP's check-in files, with the friendships that lie beside them."""

from pathlib import Path

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.relations import COLUMNS
from hgrec_jax.datasets.formats.files import find_file, first_match, layout_of, read_published, wrong_format
from hgrec_jax.reading.relations import attach
from hgrec_jax.reading.side_tables import read_pairs

EXPECTED = "a SNAP check-in file (tabs, no header: user, time, latitude, longitude, place)"


def read_gowalla(source: Path) -> Interactions:
    path = find_file(source, "checkins.txt.gz", "*[cC]heckins.txt.gz", "*[cC]heckins.txt")
    layout = layout_of(path, EXPECTED)
    if layout.header is not None or layout.width != 5 or ":" not in layout.first_rows[0][1]:
        raise wrong_format(path, EXPECTED)
    log = read_published(path, user=0, time=1, item=4)
    friends_path = first_match(path.parent, "friends.tsv", "loc-gowalla_edges.txt.gz", "*owalla_edges.txt")
    if friends_path is None:
        return log
    return attach(log, {"friends": read_pairs(friends_path, COLUMNS["friends"], log.user_ids)})
