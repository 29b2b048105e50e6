"""What the readers of published formats share."""

import csv
import re
import zlib
from pathlib import Path

from hgrec_jax.data.layout import Layout, find_layout
from hgrec_jax.errors import HgrecError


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
        return find_layout(path, {})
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
