"""From what an earlier release stored to what this one stores."""

from typing import Any

import numpy as np
import pandas as pd

from hgrec_jax.data.ids import NONE, find_ids
from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.item_columns import typed


def memory(stored: dict[str, Any]) -> dict[str, Any]:
    """A saved model's `memory`. Up to 7b70a9b its item tables had no types, and all dislikes were ratings."""
    stored = {"disliked" if key == "low_rated" else key: value for key, value in stored.items()}
    if "table" in stored and _has_no_types(stored["table"]):
        columns = {name: _for_rules(name, cells) for name, cells in stored["table"]["columns"].items()}
        stored["table"] = stored["table"] | {"columns": columns}
    if "trained_on" in stored and _has_no_types((log := stored["trained_on"])["table"]):
        table = log["table"]
        has_events = find_ids(log["item_ids"][np.unique(log["items"])], table["ids"]) != NONE
        columns = {name: _as_trained(cells, has_events) for name, cells in table["columns"].items()}
        stored["trained_on"] = log | {"table": table | {"columns": columns}}
    return stored


def _has_no_types(table: dict[str, Any]) -> bool:
    return "id_column" not in table


def _for_rules(name: str, cells: np.ndarray) -> dict[str, Any]:
    try:
        return vars(typed(name, cells))
    except HgrecError:  # its numbers fit two readings, so a rule that compares them is refused
        return {"kind": "text", "cells": cells}


def _as_trained(cells: np.ndarray, has_events: np.ndarray) -> dict[str, Any]:
    """The type that the model's weights go by."""
    if cells.ndim == 2:
        return {"kind": "vectors", "cells": cells}
    numbers, filled = _numbers_as_trained(cells), has_events & (cells != "")
    if filled.any() and np.isfinite(numbers[filled]).mean() > 0.5:
        return {"kind": "numbers", "cells": cells, "numbers": numbers}
    return {"kind": "text", "cells": cells}


def _numbers_as_trained(cells: np.ndarray) -> np.ndarray:
    """Commas marked thousands if they all could, and otherwise decimals."""
    texts = pd.Series(cells).str.normalize("NFKC").str.replace("[ $€£¥%]", "", regex=True)
    with_comma = texts[texts.str.fullmatch(r"-?[\d.]*,[\d.,]*")]
    if with_comma.str.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?").all():
        texts = texts.str.replace(",", "")
    else:
        texts = texts.str.replace(r"\.(\d{3})\b", r"\1", regex=True).str.replace(",", ".")
    return pd.to_numeric(texts, errors="coerce").to_numpy(float)
