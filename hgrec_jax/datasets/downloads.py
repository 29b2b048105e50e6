"""Where named data sets are kept, and how their files get there."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pooch

from hgrec_jax.errors import HgrecError, OutOfRoom
from hgrec_jax.files import as_path

logger = logging.getLogger("hgrec_jax")

_RETRIES = 2


@dataclass(frozen=True)
class Download:
    """A public file.

    Attributes:
        checksum: "md5:..." or "sha256:...".
        save_as: its name in the set's folder. The default is the address's end.
        lines: how many a text file with no checksum has, since one that is cut off may still be readable.
        optional: the set can be read without it, so a failed download is only a warning.
    """

    url: str
    checksum: str | None = None
    save_as: str | None = None
    lines: int | None = None
    optional: bool = False

    @property
    def name(self) -> str:
        return self.save_as or self.url.rsplit("/", 1)[-1]


def data_folder(name: str) -> Path:
    return as_path(os.environ.get("HGREC_DATA") or pooch.os_cache("hgrec_jax")) / name


@contextmanager
def downloaded(downloads: Sequence[Download], folder: Path) -> Iterator[None]:
    """Download the files that are absent, for a block that reads them.

    A download with no checksum may be an error page or cut off, so it has a mark beside it until it has
    been read, and is removed if it cannot be. Any other file is never replaced: it may be the user's.
    """
    for download in downloads:
        try:
            _fetch(download, folder)
        except HgrecError as error:
            if not download.optional:
                raise
            logger.warning("going on without %s: %s", download.name, error)
    files = [folder / download.name for download in downloads]
    unread = [file for file in files if _mark(file).exists() and file.exists()]
    try:
        for download, file in zip(downloads, files, strict=True):
            if file in unread and len(file.read_bytes().splitlines()) < (download.lines or 0):
                raise HgrecError(
                    f"{file} should have {download.lines:,} lines, and is cut off or another file"
                )
        yield
    except OutOfRoom:
        raise
    except HgrecError as error:
        for file in unread:
            file.unlink()
            _mark(file).unlink()
        if unread:
            names = ", ".join(file.name for file in unread)
            raise HgrecError(
                f"the download of {names} is bad and was removed, so run again: {error}"
            ) from error
        names = ", ".join(str(file) for file in files if file.exists())
        raise HgrecError(f"{error}; if a download went wrong, delete {names} and run again") from error
    for file in unread:
        _mark(file).unlink(missing_ok=True)


def _mark(file: Path) -> Path:
    return file.with_name(f".{file.name}.unread")


def _fetch(download: Download, folder: Path) -> None:
    target = folder / download.name
    by_hand = f"get {download.url} yourself and put it at {target}, or point HGREC_DATA at another folder"
    registry, urls = {download.name: download.checksum}, {download.name: download.url}
    try:
        if target.exists():
            return
        folder.mkdir(parents=True, exist_ok=True)
        pooch.Pooch(folder, "", registry, urls, retry_if_failed=_RETRIES).fetch(
            download.name, progressbar=True
        )
        if download.checksum is None:
            _mark(target).touch()
        target.chmod(0o644)  # it starts as a temporary file, which only its owner can read
    except OSError as error:  # the errors of requests are OSErrors too, with no errno
        cause = f"cannot write to {folder} ({error.strerror})" if error.errno else "the download failed"
        raise HgrecError(f"{cause}; run again, or {by_hand}") from error
    except ValueError as error:
        raise HgrecError(
            f"the download does not match its checksum, {download.checksum}; run again, or {by_hand}"
        ) from error
