"""What the readers of published formats share."""

import csv
import re
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hgrec_jax.data.ids import number_ids
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.columns import Asked
from hgrec_jax.reading.csv_layout import Layout, find_layout
from hgrec_jax.reading.logs import read_interactions
from hgrec_jax.splits.methods import Split, given


def read_published(source: Any, as_written: bool = True, **columns: Any) -> Interactions:
    """By the papers' convention, every row is an event, whatever its rating, type or quantity."""
    return read_interactions(source, keep_dislikes=True, as_written=as_written, **columns)


def first_match(folder: Path, *patterns: str) -> Path | None:
    """The file that the earliest matching pattern names."""
    for pattern in patterns:
        found = sorted(folder.glob(pattern))
        if len(found) > 1:
            raise HgrecError(
                f"{folder} holds both {found[0].name} and {found[1].name}; name the file to read"
            )
        if found:
            return found[0]
    return None


def find_file(source: Path, *patterns: str) -> Path:
    """`source` itself, or the file in that folder."""
    found = first_match(source, *patterns) if source.is_dir() else source
    if found is None:
        raise HgrecError(f"{source} holds none of {', '.join(patterns)}; name the file to read")
    return found


def layout_of(path: Path, expected: str) -> Layout:
    try:
        return find_layout(path, Asked())
    except (UnicodeDecodeError, csv.Error) as error:
        raise wrong_format(path, expected) from error
    except (HgrecError, OSError, EOFError, zlib.error) as error:
        raise HgrecError(f"{path}: {error}") from error


def wrong_format(path: Path, expected: str) -> HgrecError:
    return HgrecError(
        f"{path} is not {expected}; for another kind of log, name its columns "
        "with --user, --item and --time, or read it with read_interactions"
    )


def holds_ratings(layout: Layout) -> bool:
    """Whether the rows are two ids, up to five stars, and epoch seconds."""
    return layout.width == 4 and all(
        re.fullmatch(r"[0-5](\.\d+)? \d+", " ".join(row[2:])) for row in layout.first_rows[:1]
    )


def published_split(train: Interactions, test: Interactions, validation: Interactions | None = None) -> Split:
    """The parts as they come. A missing validation part is drawn from the training part."""
    if validation is not None:
        return replace(given(train, test=test, validation=validation), rule="the published three parts")
    rule = "the published test part; validation is a random 0.1 of the training pairs, seed 0"
    return replace(given(train, test=test, validation=0.1, seed=0), rule=rule)


def pairs_as_text(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`[pairs, 2]` raw ids, from two columns of whole numbers."""
    return np.stack([ids[numbers] for numbers, ids in map(number_ids, (first, second))], axis=1)
