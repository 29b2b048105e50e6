"""From what an earlier release stored to what this one stores.

Format 1 is that of the releases 4d29612 and 7b70a9b.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from hgrec_jax.data.ids import NONE, find_ids
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.errors import HgrecError
from hgrec_jax.models.baselines.neighbors import NeighborModel
from hgrec_jax.models.contract import Model
from hgrec_jax.ranking.blend import BY_INPUT
from hgrec_jax.ranking.signals import OF_HISTORIES
from hgrec_jax.reading.item_columns import typed
from hgrec_jax.splits import default
from hgrec_jax.splits.methods import Split, split

Content = dict[str, Any]

_NO_PRIORS_OR_REPEATS = {"popularity_prior": 0.0, "trend_prior": 0.0, "repeats": False}
# The fields that a file of format 1 may lack, each with the value that changes nothing.
_GAINED: dict[str, Content] = {
    "GRU4Rec": _NO_PRIORS_OR_REPEATS,
    "SASRec": _NO_PRIORS_OR_REPEATS | {"gated": False},
    "HyperRec": {"mixing_dropout": 0.0},
    "ItemKNN": {"items_per_user": 1000, "to_power": 0.5, "user_power": 0.0, "half_life": None},
    "Popularity": {"recent": False},
    "LightGCN": {"own_embedding": True},
}
# The fields that went from a paper's model to its XPlus, likewise.
_MOVED: dict[str, Content] = {
    "SelfGNN": {
        "smoothing": None,
        "residual": False,
        "causal": False,
        "cosine": None,
        "dropout": 0.0,
        "user_dropout": 0.0,
    },
    "DHCN": {"cosine": None, "dropout": 0.0, "line_block": 100, "last_item": True} | _NO_PRIORS_OR_REPEATS,
    "HyperRec": {"smoothing": None, "cosine": None, "trend": False, "trend_lift": 0.0},
    "SHT": {"unit_sums": False, "layer_bound": None, "cosine": None, "l2_on": "parameters", "history": 50},
    "HGCL": {"score_scale": 1.0, "sample": None, "history": 50},
}
# A user's subclass of one of ours is known by two fields that only that model had.
_MARKS = {
    "SelfGNN": {"personal_weights", "user_dropout"},
    "DHCN": {"line_graph", "line_block"},
    "HyperRec": {"fuse_intent", "warm_epochs"},
    "SHT": {"hyperedge_mixing", "l2_on"},
    "HGCL": {"auxiliary_share", "score_scale"},
    "LightGCN": {"own_embedding", "hide_targets"},
}
_KEYS_WITH_FUNCTIONS = ("optimizer", "losses", "loss_weights", "metrics")


def migrated(content: Content, version: int) -> Content:
    """A saved model or a checkpoint, in today's format."""
    if version > 1:
        return content
    if "trainings" in content:
        return _checkpoint(content)
    stored = {"memory": _memory(content["memory"])}
    if "members" not in content:
        return _saved_model(content) | stored
    members = {name: _saved_model(member) for name, member in content["members"].items()}
    return content | stored | {"members": members} | _signals_and_ranker(content)


# Models.


def _saved_model(saved: Content) -> Content:
    saved = {"history_length": None, "trained_as": None, "preset": None} | saved
    if saved["fields"] is not None:
        name, fields, preset = _model(saved["model"], saved["fields"])
        return saved | {"model": name, "fields": fields, "preset": preset, "trained_as": None}
    if saved["trained_as"] is not None:
        return saved | {"trained_as": _subclass_fields(saved["trained_as"])}
    return saved


def _signals_and_ranker(blend: Content) -> Content:
    """It had each item's total before each period, and its ranker reads none of the signals in time."""
    starts, totals, trending = (blend["trends"][name] for name in ("starts", "totals", "trending"))
    earlier = np.arange(len(totals))
    windows = [np.log1p(totals - totals[(earlier - size).clip(0)]) for size in (1, 4, 16, 64)]
    periods = slice(-1, None) if len(starts) == 1 else slice(None)  # one period was always past
    signals = {
        "starts": starts[:0] if len(starts) == 1 else starts,
        "of_items": np.stack(windows, axis=-1)[periods],
        "trending": trending[periods],
        "pace": 1.0,
        "history": max([50, *(member["history_length"] for member in blend["members"].values())]),
    }
    ranker, unread = blend["ranker"], OF_HISTORIES["repeats in time"] + OF_HISTORIES["activity"]
    padded = {name: np.insert(ranker[name], [len(ranker[name])] * unread, 0, axis=0) for name in BY_INPUT}
    return {"signals": signals, "ranker": ranker | padded}


def history_length(model: Model) -> int:
    """For a file of 4d29612, which does not state it."""
    return model.history_length() or getattr(model, "history", 1)


def graphs(model: Model, stored: Content) -> Content:
    """Neighbours were once a table with a row of one length for each item, padded with zeros."""
    if not isinstance(model, NeighborModel) or "starts" in stored:
        return stored
    is_real = stored["similarities"] != 0
    starts = np.append(0, np.cumsum(is_real.sum(axis=1))).astype(np.int32)
    return (
        stored | {"starts": starts} | {name: stored[name][is_real] for name in ("neighbors", "similarities")}
    )


def _model(name: str, fields: Content) -> tuple[str, Content, str | None]:
    """Its class, all its fields and its preset. Hidden targets, once a field, now come with `tuned()`."""
    fields = _GAINED.get(name, {}) | _renamed(name, fields)
    preset = "tuned" if fields.pop("hide_targets", False) else None
    moved = _MOVED.get(name, {})
    if moved and (preset is not None or any(fields.get(key, value) != value for key, value in moved.items())):
        return f"{name}Plus", moved | fields, preset
    return name, {key: value for key, value in fields.items() if key not in moved}, preset


def _renamed(name: str, fields: Content) -> Content:
    names = {"popularity_prior": "trend_lift"} if name == "HyperRec" else {}
    fields = {names.get(key, key): value for key, value in fields.items()}
    if name == "DHCN" and str(fields["attention"]) == "False" and "dual" in fields["variant"]:
        fields["last_item"] = False if fields["attention"] is False else "False"  # it went with the attention
    return fields


def _subclass_fields(fields: Content) -> Content:
    """Without those that have left its parent and that it did not use. They may be values or their texts."""
    for name, marks in _MARKS.items():
        if marks <= fields.keys():
            unused = {key: (value, _text(value)) for key, value in _MOVED.get(name, {}).items()}
            return {
                key: value
                for key, value in _renamed(name, fields).items()
                if key != "hide_targets" and value not in unused.get(key, ())
            }
    return fields


def _text(value: object) -> str:
    return f"{value:.12g}" if isinstance(value, float) else repr(value)


# Unfinished runs and searches.


def _checkpoint(saved: Content) -> Content:
    trainings = [{key: x for key, x in own.items() if key != "program"} for own in saved["trainings"]]
    choices = {_as_auto_names_it(name): choice for name, choice in saved.get("choices", {}).items()}
    return {"key": _key(saved["run"]), "trainings": trainings, "choices": choices}


def _key(texts: Mapping[str, str]) -> Content:
    """Format 1 had JSON text for each config key. Its programs cannot be compared with today's."""
    digests = {key: texts[key] for key in ("data", "init_from") if texts.get(key, "null") != "null"}
    settings: Content = {key: digests.get(key) or json.loads(text) for key, text in texts.items()}
    settings |= {key: _bare_names(settings[key]) for key in _KEYS_WITH_FUNCTIONS if key in settings}
    if "baselines" in settings:
        settings["baselines"] = {label: _plain_model(own)[0] for label, own in settings["baselines"].items()}
    if settings["model"] == "a blend":
        settings["model"] = {"name": "Blend"}
    else:
        fields = settings["model"]
        settings["model"], settings["preset"] = _plain_model(fields)
        settings["hide_targets"] = (
            bool(fields.get("hide_targets")) and "hide_targets" not in settings["model"]
        )
    return {"settings": settings, "program": None, "release": {}}


def _plain_model(plain: Content) -> tuple[Content, str | None]:
    """With its preset."""
    fields = dict(plain)
    name = fields.pop("name")
    if name in (*_GAINED, *_MOVED, "XSimGCL", "MHCN"):
        name, fields, preset = _model(name, fields)
        return {"name": name} | fields, preset
    return {"name": name} | _subclass_fields(fields), None


def _bare_names(value: Any) -> Any:
    """Functions without their modules."""
    if isinstance(value, dict):
        return {key: _bare_names(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(_bare_names, value))
    return re.sub(r"^[\w<>.]*\.(?=[\w<>]+$)", "", value) if isinstance(value, str) else value


def _as_auto_names_it(name: str) -> str:
    return f"{name}plus" if name in map(str.lower, _MOVED) else name


def member_name(name: str, release: Mapping[str, str], config: Mapping[str, Any]) -> str:
    """What a member's checkpoint is filed under. In format 1, `auto` named each XPlus after its paper."""
    is_auto_of_format_1 = not release and "members" not in config
    return name.removesuffix("plus") if is_auto_of_format_1 else name


def search_record(stored: Mapping[str, Any]) -> Content | None:
    """The `key` and the `space` that a search's folder holds, if it holds a search."""
    if "key" in stored:
        return {"key": stored["key"], "space": stored["space"]}
    if "identity" not in stored:
        return None
    _, seed, space = json.loads(stored["identity"])
    # 4d29612 kept nothing else of the config.
    key = (
        _key(stored["run"])
        if "run" in stored
        else {"settings": {"seed": seed}, "program": None, "release": {}}
    )
    space = {name.replace("model.hide_targets", "hide_targets"): x for name, x in space.items()}
    return {"key": key, "space": _bare_names(space)}


def earlier_splits(log: Interactions, method: str | None, after: int | None) -> Iterator[Split]:
    """What `hgrec train` chose in format 1 and no longer does. An unfinished run goes on with it."""
    each_event = np.ones(len(log), bool)
    if method in ("leave_last_out", "last_basket"):  # 7b70a9b held out whole baskets under either name
        yield default.last_of_users(log, after)
    # 4d29612 knew no baskets, and had no split by time.
    if method is None and log.times is not None:
        has_three = len(default.last_but_one(log, each_event)) > 0
        method = "sessions" if log.anonymous else "leave_last_out" if has_three else None
    if method == "leave_last_out":
        yield default.some_users(log, method, each_event, after)
    elif method in (None, "random", "sessions"):
        share = default.held_out_share(log)
        yield split(log, method or "random", validation=share, test=share)


# The events that a model keeps.


def _memory(stored: Content) -> Content:
    """Its item tables had no types, all dislikes were ratings, and it left out what it did not use."""
    stored = {"disliked" if key == "low_rated" else key: value for key, value in stored.items()}
    if "disliked" in stored:
        stored["disliked"] = _memory(stored["disliked"])
    if "table" in stored and _has_no_types(stored["table"]):
        columns = {name: _for_rules(name, cells) for name, cells in stored["table"]["columns"].items()}
        stored["table"] = stored["table"] | {"columns": columns}
    if "trained_on" in stored and _has_no_types((log := stored["trained_on"])["table"]):
        table = log["table"]
        has_events = find_ids(log["item_ids"][np.unique(log["items"])], table["ids"]) != NONE
        columns = {name: _as_trained(cells, has_events) for name, cells in table["columns"].items()}
        stored["trained_on"] = log | {"table": table | {"columns": columns}}
    return dict.fromkeys(("weights", "disliked", "table", "trained_on", "read_as")) | stored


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
