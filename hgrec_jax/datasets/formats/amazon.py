"""The McAuley lab's Amazon ratings. Every rating counts as an event, whatever its stars."""

from pathlib import Path

from hgrec_jax.data.filters import k_core
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.datasets.formats.files import find_file, holds_ratings, layout_of, read_published, wrong_format
from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.columns import choose_columns

EXPECTED = "an Amazon ratings file (user, item, rating, time; or a header that names user, item and time)"
FILES = ("reviews.csv.gz", "ratings_*.csv", "ratings_*.csv.gz")
CATEGORIES_2014 = (
    *("Amazon_Instant_Video", "Apps_for_Android", "Automotive", "Baby", "Beauty", "Books", "CDs_and_Vinyl"),
    *("Cell_Phones_and_Accessories", "Clothing_Shoes_and_Jewelry", "Digital_Music", "Electronics"),
    *("Grocery_and_Gourmet_Food", "Health_and_Personal_Care", "Home_and_Kitchen", "Kindle_Store"),
    *("Movies_and_TV", "Musical_Instruments", "Office_Products", "Patio_Lawn_and_Garden", "Pet_Supplies"),
    *("Sports_and_Outdoors", "Tools_and_Home_Improvement", "Toys_and_Games", "Video_Games"),
)


def read_amazon(source: Path) -> Interactions:
    path = find_file(source, *FILES)
    layout = layout_of(path, EXPECTED)
    if layout.header is not None:
        try:
            choose_columns(layout.header, layout.width, {})
        except HgrecError as error:
            raise wrong_format(path, EXPECTED) from error
        return read_published(path)
    if not holds_ratings(layout):
        raise wrong_format(path, EXPECTED)
    # The 2018 files put the item first. Reviewers' ids start with A, and product codes with B or a digit.
    item_first = all(row[1].startswith("A") and not row[0].startswith("A") for row in layout.first_rows)
    return read_published(path, user=int(item_first), item=int(not item_first), time=3)


def read_amazon_beauty(source: Path) -> Interactions:
    """Papers use the 5-core, so the full ratings file is reduced to it."""
    path = find_file(source, *FILES)
    log = read_amazon(path)
    return k_core(log, 5) if path.name.startswith("ratings_Beauty.") else log
