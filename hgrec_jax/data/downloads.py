"""Where named data sets are kept, and how their files get there."""

import os
from dataclasses import dataclass
from pathlib import Path

import pooch

from hgrec_jax.errors import HgrecError


@dataclass(frozen=True)
class Download:
    """A public file. `checksum` is "md5:..." or "sha256:...", and `save_as` defaults to the address's end."""

    url: str
    checksum: str | None = None
    save_as: str | None = None

    @property
    def name(self) -> str:
        return self.save_as or self.url.rsplit("/", 1)[-1]


def data_folder(name: str) -> Path:
    return Path(os.environ.get("HGREC_DATA") or pooch.os_cache("hgrec_jax")).expanduser() / name


def fetch(download: Download, folder: Path) -> None:
    """Download a file if absent. One that is there is never checked or replaced: it may be the user's."""
    target = folder / download.name
    by_hand = f"get {download.url} yourself and put it at {target}, or point HGREC_DATA at another folder"
    try:
        if not target.exists():
            folder.mkdir(parents=True, exist_ok=True)
            pooch.retrieve(download.url, download.checksum, download.name, folder, progressbar=True)
    except OSError as error:  # the errors of requests are OSErrors too, with no errno
        cause = f"cannot write to {folder} ({error.strerror})" if error.errno else "the download failed"
        raise HgrecError(f"{cause}; {by_hand}") from error
    except ValueError as error:
        raise HgrecError(
            f"the download does not match its checksum, {download.checksum}; {by_hand}"
        ) from error
