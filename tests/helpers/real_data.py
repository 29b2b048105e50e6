"""The real data sets, for the tests that skip without them."""

import os
from pathlib import Path

import pytest

# Read once, since some tests point HGREC_DATA at an empty folder.
_FOLDER = Path(os.environ.get("HGREC_DATA", ""))


def real(name):
    if not (_FOLDER / name).exists():
        pytest.skip(f"HGREC_DATA lacks {name}")
    return _FOLDER / name
