"""Writing a file so that a crash or a full disk never costs the previous one."""

import errno
import glob
import os
import shutil
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from hgrec_jax.errors import HgrecError, OutOfRoom

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ABANDONED_AFTER_SECONDS = 3600


def as_path(name: str | os.PathLike[str]) -> Path:
    """With `~` expanded. Pathlib's own method fails on a name such as Excel's `~$events.csv`."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


@contextmanager
def replacing(path: Path, outdated: Sequence[Path] = ()) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole. It keeps the old one's permissions.

    Args:
        outdated: files that describe the old one. They are removed just before it is replaced.
    """
    try:
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(target)
        partial = target.with_name(f".{target.name}.{uuid.uuid4().hex}.partial")
        try:
            with partial.open("wb") as file:
                if target.exists():
                    shutil.copymode(target, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            for other in outdated:
                other.unlink(missing_ok=True)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(path, error) from error


def cannot_write(path: object, error: OSError) -> HgrecError:
    if error.errno in NO_ROOM:
        return OutOfRoom(f"cannot write to {path}: {os.strerror(error.errno)}; free some space and run again")
    return HgrecError(f"cannot write to {path}: {error.strerror}; choose another place")


def _remove_abandoned(path: Path) -> None:
    """What killed writers left. A recent one may still be in use."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 32}.partial"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                partial.unlink()
