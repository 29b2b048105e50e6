"""SNAP's check-in files, with the friendships that lie beside them."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from hgrec_jax.data.formats.files import find_file, first_match, layout_of, wrong_format
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.reading import read_interactions

EXPECTED = "a SNAP check-in file (tabs, no header: user, time, latitude, longitude, place)"


def read_gowalla(source: Path) -> Interactions:
    path = find_file(source, "checkins.txt.gz", "*[cC]heckins.txt.gz", "*[cC]heckins.txt")
    layout = layout_of(path, EXPECTED)
    if layout.header is not None or layout.width != 5 or ":" not in layout.first_rows[0][1]:
        raise wrong_format(path, EXPECTED)
    log = read_interactions(path, user=0, time=1, item=4)
    friends_path = first_match(path.parent, "friends.tsv", "loc-gowalla_edges.txt.gz", "*owalla_edges.txt")
    if friends_path is None:
        return log
    friends = read_interactions(friends_path, user=0, item=1)
    pairs = np.stack([friends.user_ids[friends.users], friends.item_ids[friends.items]], axis=1)
    return replace(log, relations={"friends": pairs})
