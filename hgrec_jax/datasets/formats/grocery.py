"""The Complete Journey by 84.51°: a year of a grocer's purchases, with households and baskets."""

from pathlib import Path

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.datasets.formats.files import find_file, read_published

FILE = "transactions.parquet"


def read_grocery(source: Path) -> Interactions:
    return read_published(find_file(source, FILE), basket="basket_id")
