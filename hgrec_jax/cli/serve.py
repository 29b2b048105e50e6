"""`hgrec serve`: its flags, and the files that it watches."""

import os
from argparse import ArgumentParser, Namespace
from functools import partial
from typing import Any

import hgrec_jax as hg
from hgrec_jax.cli import flags, inputs
from hgrec_jax.errors import import_extra
from hgrec_jax.storage.saved_model import model_file


def add_serve_flags(command: ArgumentParser) -> None:
    flag = command.add_argument
    flag("folder", metavar="DIR")
    flag("--host", default="127.0.0.1", help="any but loopback needs HGREC_TOKEN to be set, or --open")
    flag("--port", type=int, default=8000, help="0 takes any free one (default: 8000)")
    flag("--open", action="store_true", help="let anyone who can reach the address ask, with no token")
    inputs.add_rules(command)
    flags.add_items(command)
    flags.add_encoding(flag)


def serve(args: Namespace) -> None:
    for module in ("fastapi", "uvicorn"):
        import_extra(module, "serve")
    from hgrec_jax.server import listening
    from hgrec_jax.server.service import Service

    files = [model_file(args.folder), *flags.given(args, "items", *inputs.RULE_FILES).values()]
    token = os.environ.get(listening.TOKEN_VARIABLE) or None
    listening.serve(partial(Service, partial(_loaded, args), files), args.host, args.port, token, args.open)


def _loaded(args: Namespace) -> Any:
    from hgrec_jax.server.served_model import ServedModel

    recommender = inputs.with_items(hg.load(args.folder), args)
    events = recommender._events
    return ServedModel(recommender, inputs.rules_of(args, events.user_ids, events.item_ids))
