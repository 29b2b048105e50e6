"""The Complete Journey by 84.51°: a year of a grocer's purchases, with households and baskets."""

from pathlib import Path

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.datasets.formats.files import find_file
from hgrec_jax.reading.logs import read_interactions

FILE = "transactions.parquet"


def read_grocery(source: Path) -> Interactions:
    return read_interactions(find_file(source, FILE), basket="basket_id")
