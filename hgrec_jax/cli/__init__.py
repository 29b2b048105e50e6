"""The `hgrec` command: arguments in, tables out."""

import logging
import os
import sys
from collections.abc import Sequence

import jax

from hgrec_jax.cli.arguments import parser
from hgrec_jax.compile_cache import keep_compiled_programs
from hgrec_jax.errors import HgrecError, OutOfRoom


def main(argv: Sequence[str] | None = None) -> int:
    args = parser().parse_args(argv)
    logger, handler = logging.getLogger("hgrec_jax"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("hgrec: warning: %(message)s"))
    logger.addHandler(handler)
    logger.propagate = False  # or a handler that a dependency installs prints each warning again
    keep_compiled_programs()
    try:
        args.command(args)
        sys.stdout.flush()
    except HgrecError as error:
        return _fail(error)
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return _fail(
            OutOfRoom("out of memory; lower batch_size or model.dim, or use a shorter span of the log")
        )
    except KeyboardInterrupt:
        print("hgrec: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as under `| head`; Python would fail again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
    return 0


def _fail(error: HgrecError) -> int:
    print(f"hgrec: error: {error}", file=sys.stderr)
    return error.exit_code
