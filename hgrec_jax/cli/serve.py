"""What `hgrec serve` does with its arguments."""

import os
from argparse import Namespace
from functools import partial
from typing import Any

import numpy as np

import hgrec_jax as hg
from hgrec_jax.cli.commands import groups_in, item_lists, with_items
from hgrec_jax.errors import import_extra
from hgrec_jax.files import as_path
from hgrec_jax.serving.item_filters import group_labels
from hgrec_jax.storage.saved_model import model_file


def serve(args: Namespace) -> None:
    for module in ("fastapi", "uvicorn"):
        import_extra(module, "serve")
    from hgrec_jax.server import listening
    from hgrec_jax.server.service import Service

    given = (args.items, args.groups, args.allow, args.deny, args.allow_each, args.deny_each)
    files = [model_file(args.folder), *(as_path(file) for file in given if file is not None)]
    token = os.environ.get(listening.TOKEN_VARIABLE) or None
    listening.serve(partial(Service, partial(_loaded, args), files), args.host, args.port, token, args.open)


def _loaded(args: Namespace) -> Any:
    from hgrec_jax.server.served_model import ServedModel

    recommender = with_items(hg.load(args.folder), args)
    groups = groups_in(args, recommender.users)
    keys = recommender.users if groups is None else group_labels(groups, groups[0].to_numpy())[0].tolist()
    for_all: dict[str, Any] = {}
    by_group: dict[str, Any] = {}
    for kind in ("allow", "deny"):
        if (lists := item_lists(kind, args, keys, recommender.items)) is None:
            continue
        # As for a nightly list, a file in which no item is known is refused.
        ids: Any = {kind: lists if lists.ndim == 1 else lists[1]}
        recommender.recommend(histories=[], **ids)
        (for_all if lists.ndim == 1 else by_group)[kind] = np.asarray(lists, object)
    return ServedModel(recommender, for_all, by_group, None if groups is None else groups.to_numpy())
