"""The `hgrec` command: arguments in, tables out."""

import errno
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import jax

from hgrec_jax.cli.arguments import parser
from hgrec_jax.compile_cache import keep_compiled_programs
from hgrec_jax.errors import HgrecError, OutOfRoom, is_out_of_memory, printable
from hgrec_jax.files import NO_ROOM, cannot_write


class _WarningLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"hgrec: warning: {printable(record.getMessage())}"


def main(argv: Sequence[str] | None = None) -> int:
    args = parser().parse_args(argv)
    logger, handler = logging.getLogger("hgrec_jax"), logging.StreamHandler()
    handler.setFormatter(_WarningLine())
    logger.addHandler(handler)
    logger.propagate = False  # or a handler that a dependency installs prints each warning again
    keep_compiled_programs()
    try:
        with _terminated_as_by_ctrl_c():
            args.command(args)
        sys.stdout.flush()
    except HgrecError as error:
        return _fail(error)
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        return _fail(
            OutOfRoom("out of memory; lower batch_size or model.dim, or use a shorter span of the log")
        )
    except KeyboardInterrupt as interrupt:
        print("hgrec: interrupted", file=sys.stderr)
        return 128 + (signal.SIGTERM if isinstance(interrupt, _Terminated) else signal.SIGINT)
    except OSError as error:
        if error.filename is not None:
            return _fail(
                HgrecError(f"cannot use {error.filename}: {error.strerror}; check its name and rights")
            )
        if error.errno not in (errno.EPIPE, *NO_ROOM):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python fails again at exit
        # A closed pipe, as under `| head`, needs no message.
        return 141 if error.errno == errno.EPIPE else _fail(cannot_write("standard output", error))
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
    return 0


class _Terminated(KeyboardInterrupt):
    pass


@contextmanager
def _terminated_as_by_ctrl_c() -> Iterator[None]:
    """A scheduler's SIGTERM then keeps the best model so far, and removes what is temporary."""

    def terminate(*_: object) -> None:
        raise _Terminated

    if threading.current_thread() is not threading.main_thread():  # which alone gets signals
        yield
        return
    earlier = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _fail(error: HgrecError) -> int:
    print(f"hgrec: error: {printable(str(error))}", file=sys.stderr)
    return error.exit_code
