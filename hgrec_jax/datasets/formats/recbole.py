"""RecBole's atomic `.inter` files. `read_interactions` understands their typed headers."""

from pathlib import Path

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.datasets.formats.files import find_file, published_split, read_published
from hgrec_jax.errors import HgrecError
from hgrec_jax.splits.methods import Split

ENDINGS = (".train.inter", ".test.inter", ".valid.inter")


def read_recbole(source: Path) -> Interactions | Split:
    """`name.inter` is a log. `name.train.inter` and the files beside it are a split."""
    path = find_file(source, "*.train.inter", "*.inter")
    if not path.name.endswith(ENDINGS):
        return read_published(path)
    name = path.name.rsplit(".", 2)[0]
    parts = [path.with_name(name + ending) for ending in ENDINGS]
    if missing := [part.name for part in parts[:2] if not part.is_file()]:
        raise HgrecError(
            f"{path.parent} lacks {' and '.join(missing)}; complete the split, "
            "or read one file as a log with read_interactions"
        )
    return published_split(*(read_published(part) for part in parts if part.is_file()))
