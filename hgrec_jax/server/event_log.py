"""The writer of a server's log. What `append` has returned from is on the disk."""

import fcntl
import os
from pathlib import Path

from hgrec_jax.errors import FolderBusy, HgrecError
from hgrec_jax.files import cannot_write
from hgrec_jax.reading.live_log import HEADER, ends_whole

_BYTES_AT_ONCE = 2**16
_FIX = "none of these events was taken in, so send them again once that is put right"


class CannotLog(HgrecError):
    pass


class EventLog:
    """If the file is moved away or emptied, the next events start a new one.

    Attributes:
        size: the bytes of the file that hold whole events.
        restarts: how often it has gone on in another file, or in one that was changed.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.restarts = 0
        try:
            self._file, self.size = _opened(path)
        except OSError as error:
            raise cannot_write(path, error) from error

    def close(self) -> None:
        os.close(self._file)

    def append(self, lines: bytes) -> None:
        """If it fails, the file is as it was."""
        try:
            self._follow_the_path()
            _write(self._file, lines, self.size)
        except OSError as error:
            raise CannotLog(f"cannot write to the log of events: {error.strerror}; {_FIX}") from error
        except HgrecError as error:
            raise CannotLog(f"another file has taken the place of the log of events; {_FIX}") from error
        self.size += len(lines)

    def _follow_the_path(self) -> None:
        own = os.fstat(self._file)
        if not self.path.exists() or not os.path.samestat(own, self.path.stat()):
            earlier = self._file
            self._file, self.size = _opened(self.path)
            os.close(earlier)
        elif own.st_size != self.size:
            self.size = _mended(self._file, self.path)
        else:
            return
        self.restarts += 1


def _opened(path: Path) -> tuple[int, int]:
    """Only its owner may read a new one, since it holds what each user did."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and not path.is_file():
        raise HgrecError(f"{path} is no plain file; give --log the name of one")
    file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FolderBusy(f"another server writes to {path}; give each its own --log") from None
        size = _mended(file, path)
        folder = os.open(path.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)
    except BaseException:
        os.close(file)
        raise
    return file, size


def _mended(file: int, path: Path) -> int:
    """Give it its header, or drop a last line that a kill cut short. Returns its size."""
    start = os.pread(file, len(HEADER), 0)
    if not HEADER.startswith(start):
        raise HgrecError(
            f"{path} is not a log that a server wrote, and is left as it is; give --log a new file"
        )
    if start != HEADER:
        _write(file, HEADER, 0)
    size = os.fstat(file).st_size
    if ends_whole(os.pread(file, _BYTES_AT_ONCE, max(0, size - _BYTES_AT_ONCE))):
        _write(file, b"\n", size)
        return size + 1
    last_break = -1
    while last_break < 0:
        size = max(0, size - _BYTES_AT_ONCE)
        last_break = os.pread(file, _BYTES_AT_ONCE, size).rfind(b"\n")
    size += last_break + 1
    os.ftruncate(file, size)
    return size


def _write(file: int, lines: bytes, position: int) -> None:
    try:
        written = 0
        while written < len(lines):
            written += os.pwrite(file, lines[written:], position + written)
        os.fsync(file)
    except OSError:
        os.ftruncate(file, position)
        raise
