"""`hgrec serve`: its flags, and the files that it watches."""

import os
from argparse import ArgumentParser, Namespace
from functools import partial

import hgrec_jax as hg
from hgrec_jax.cli import flags, inputs
from hgrec_jax.errors import HgrecError, import_extra
from hgrec_jax.fields import Size, check_value
from hgrec_jax.files import as_path
from hgrec_jax.storage.saved_model import model_file


def add_serve_flags(command: ArgumentParser) -> None:
    flag = command.add_argument
    flag("folder", metavar="DIR")
    flag("--host", default="127.0.0.1", help="any but loopback needs HGREC_TOKEN to be set, or --open")
    flag("--port", type=int, default=8000, help="0 takes any free one (default: 8000)")
    flag("--open", action="store_true", help="let anyone who can reach the address ask, with no token")
    about = (
        "how long an idle connection stays open, which must be longer than a load balancer's (default: 75)"
    )
    flag("--keep-alive", type=int, default=75, metavar="SECONDS", help=about)
    flag("--log", type=as_path, metavar="FILE", help="take in POST /events, and keep them in this file")
    flag("--access-log", type=as_path, metavar="FILE", help="a line for each request; - is standard output")
    flag("--access-log-ids", action="store_true", help="add each caller's address and query, with its ids")
    inputs.add_rules(command)
    flags.add_items(command)
    flags.add_encoding(flag)


def serve(args: Namespace) -> None:
    check_value("--keep-alive", args.keep_alive, Size)
    # JAX would claim 75% of a GPU's memory at its first array, and leave too little for the nightly run.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    for module in ("fastapi", "httptools", "prometheus_client", "uvicorn"):
        import_extra(module, "serve")
    from hgrec_jax.server import listening
    from hgrec_jax.server.monitoring import AccessLog
    from hgrec_jax.server.service import Service
    from hgrec_jax.server.watching import Sources

    access_log = None
    if args.access_log is not None:
        if args.log is not None and args.log.resolve() == args.access_log.resolve():
            raise HgrecError("--log and --access-log name one file; give each its own")
        inputs.refuse_to_overwrite(args, [args.access_log])
        access_log = AccessLog(args.access_log, args.access_log_ids)
    elif args.access_log_ids:
        raise HgrecError("--access-log-ids describes an access log; give it with --access-log FILE")
    sources = Sources(
        load_model=lambda: inputs.with_items(hg.load(args.folder), args),
        model_files=[model_file(args.folder), *flags.given(args, "items").values()],
        read_rules=lambda model: inputs.rules_of(args, model._events.user_ids, model._events.item_ids),
        rule_files=list(flags.given(args, *inputs.RULE_FILES).values()),
        log_file=args.log,
    )
    options = {"token": listening.token_of(os.environ), "is_open": args.open, "keep_alive": args.keep_alive}
    listening.serve(partial(Service, sources), args.host, args.port, access_log=access_log, **options)
