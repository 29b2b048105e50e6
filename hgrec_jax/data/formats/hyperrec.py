"""The logs that HyperRec's authors publish: tabs, no header; user, item, epoch seconds, an unused column."""

from collections.abc import Callable
from pathlib import Path

from hgrec_jax.data.formats.files import first_match, holds_ratings, layout_of
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.reading import read_interactions


def read_hyperrec(source: Path, read_raw: Callable[[Path], Interactions]) -> Interactions:
    """A file in the authors' format. Any other source goes to `read_raw`."""
    path = first_match(source, "*_all.txt") if source.is_dir() else source
    if path is not None:
        layout = layout_of(path, "a HyperRec log (user, item, epoch seconds, an unused column)")
        if (layout.header, layout.separator, layout.width) == (None, "\t", 4) and not holds_ratings(layout):
            return read_interactions(path, user=0, item=1, time=2, time_format="%s")
    return read_raw(source)
