"""Writing a file so that a crash or a full disk never costs the previous one."""

import errno
import glob
import os
import shutil
import stat
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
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
def replacing(
    path: Path, *, private: bool = False, just_before: Callable[[], None] | None = None
) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole. It keeps the old one's mode and group.

    Args:
        private: if there is no old one, only its owner may read it.
        just_before: called once the new file is whole, while the old one is still in place.
    """
    try:
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(target)
        partial = target.with_name(f".{target.name}.{uuid.uuid4().hex}.partial")
        try:
            partial.touch(0o600 if private or target.exists() else 0o666, exist_ok=False)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                _copy_rights(target, partial)
            if just_before is not None:
                just_before()
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(path, error) from error


def copy(source: Path, target: Path, just_before: Callable[[], None] | None = None) -> None:
    """As by `replacing`, but a new file gets the mode and group of `source`."""
    is_new = not target.exists()
    with source.open("rb") as old, replacing(target, private=True, just_before=just_before) as new:
        shutil.copyfileobj(old, new)
    if is_new:
        _copy_rights(source, target)


def _copy_rights(source: Path, target: Path) -> None:
    """Only root can keep another's ownership. Rights that were for one group never pass to another."""
    old = source.stat()
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with suppress(PermissionError):
            os.chown(target, owner, group)
    mode = stat.S_IMODE(old.st_mode)
    target.chmod(mode if target.stat().st_gid == old.st_gid else mode & ~stat.S_IRWXG)


def refuse_to_overwrite(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Under any name or link."""
    existing = [path for path in outputs if path.exists()]
    for source in filter(Path.exists, inputs if existing else ()):
        if any(map(source.samefile, existing)):
            raise HgrecError(
                f"{source} is an input and would be overwritten; move it, or choose another --out"
            )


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
