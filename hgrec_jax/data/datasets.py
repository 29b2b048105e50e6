"""Named data sets. To add one, write its reader in `formats` and give it an entry in `_SETS`."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hgrec_jax.data.demo import demo
from hgrec_jax.data.downloads import Download, data_folder, fetch
from hgrec_jax.data.formats import (
    amazon,
    clicks,
    goodreads,
    gowalla,
    hgcl,
    hyperrec,
    lightgcn,
    matrices,
    movielens,
    recbole,
    selfgnn,
    srgnn,
    trust,
)
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.splits import Split
from hgrec_jax.data.tables import MOVIELENS_RATINGS
from hgrec_jax.errors import HgrecError, unknown_name

__all__ = ["load", "names"]


def names() -> list[str]:
    """The data sets that `load` knows."""
    return sorted(["demo", *_SETS])


def load(name: str, source: str | os.PathLike[str] | Interactions | None = None) -> Interactions | Split:
    """A named data set: a log, or a split where the set is published as one.

    Args:
        name: one of `names()`. Or, for a `source` of your own, its format: "hgcl", "lightgcn", "matrices",
            "movielens", "rating_mat" or "recbole".
        source: by default the files in `$HGREC_DATA/<name>/`, downloaded when absent. Or another file or
            folder of the same format; or "demo" for the generated log; or a log, which passes through.
    """
    if name not in (known := [*names(), *_FORMATS]):
        raise unknown_name("data set", name, known)
    if isinstance(source, Interactions):
        return source
    if not isinstance(source, str | os.PathLike | None):
        raise HgrecError(
            f"source takes a path or a log from read_interactions, not a {type(source).__name__}"
        )
    if "demo" in (name, source):
        return demo()
    if source is not None:
        path = Path(source).expanduser()
        if not path.exists():
            raise HgrecError(f"{path}: no such file or folder")
        return _FORMATS[name](path) if name in _FORMATS else _SETS[name].read(path)
    if name in _FORMATS:
        raise HgrecError(f"{name!r} is a format; give a file or folder too, or one of hg.datasets.names()")
    data_set, folder = _SETS[name], data_folder(name)
    if not any((folder / file).exists() for file in data_set.instead):
        for download in data_set.downloads:
            fetch(download, folder)
    return data_set.read(folder)


@dataclass(frozen=True)
class _DataSet:
    read: Callable[[Path], Interactions | Split]
    downloads: tuple[Download, ...]
    instead: tuple[str, ...] = ()  # files that make the downloads needless


_SNAP = "https://snap.stanford.edu/data"
_GOODREADS = "https://mcauleylab.ucsd.edu/public_datasets/gdrive/goodreads/byGenre"
_GITHUB = "https://raw.githubusercontent.com"


def _amazon_ratings(category: str) -> tuple[Download, ...]:
    return (Download(f"{_SNAP}/amazon/productGraph/categoryFiles/ratings_{category}.csv"),)


def _movielens(size: str, md5: str) -> _DataSet:
    download = Download(f"https://files.grouplens.org/datasets/movielens/ml-{size}.zip", f"md5:{md5}")
    return _DataSet(movielens.read_movielens, (download,), instead=MOVIELENS_RATINGS)


def _selfgnn(name: str, read_raw: Callable[[Path], Interactions] | None) -> _DataSet:
    folder = f"{_GITHUB}/HKUDS/SelfGNN/daee5a33a09a521ca0f3721cf8731099f66b3f20/Datasets/{name}"
    downloads = tuple(Download(f"{folder}/{file}") for file in selfgnn.FILES)
    return _DataSet(partial(selfgnn.read_selfgnn, read_raw=read_raw), downloads)


_GCE_GNN = f"{_GITHUB}/CCIIPLab/GCE-GNN/212575302e42d64b8cf0b9ffe1b71b0db398d5be/datasets"
_DGNN = (
    f"{_GITHUB}/YuhanZhen/WSDM23-DGNNs--for-Session-based-Recommendation"
    "/a1f246cc2e4914582829fdb15b89b6c0bdbadd81/datasets"
)


def _srgnn(folder: str, read_raw: Callable[[Path], Interactions], *checksums: str) -> _DataSet:
    downloads = (
        Download(f"{folder}/{file}", check) for file, check in zip(srgnn.FILES, checksums, strict=True)
    )
    return _DataSet(partial(srgnn.read_srgnn, read_raw=read_raw), tuple(downloads))


def _hyperrec(name: str, read_raw: Callable[[Path], Interactions]) -> _DataSet:
    folder = f"{_GITHUB}/wangjlgz/HyperRec/d2da3d598f3612402435abc9be36ba6ceaea4dfc/data/{name}"
    return _DataSet(
        partial(hyperrec.read_hyperrec, read_raw=read_raw), (Download(f"{folder}/{name}_all.txt"),)
    )


_HGCL = f"{_GITHUB}/HKUDS/HGCL/e33cc0ee192e93e3de29e792728de94ae6b712e1/dataset"

_FORMATS: dict[str, Callable[[Path], Interactions | Split]] = {
    "hgcl": hgcl.read_hgcl,
    "lightgcn": lightgcn.read_lightgcn,
    "matrices": matrices.read_matrices,
    "movielens": movielens.read_movielens,
    "rating_mat": trust.read_trust,
    "recbole": recbole.read_recbole,
}

_SETS = {
    "gowalla": _DataSet(
        gowalla.read_gowalla,
        (
            Download(
                f"{_SNAP}/loc-gowalla_totalCheckins.txt.gz",
                "sha256:c1c3e19effba649b6c89aeab3c1f9459fad88cfdc2b460fc70fd54e295d83ea0",
            ),
            Download(f"{_SNAP}/loc-gowalla_edges.txt.gz", "md5:68bce8dc51609fe32bbd95e668aaf65e"),
        ),
    ),
    "gowalla_nyc": _DataSet(
        gowalla.read_gowalla,
        (
            Download(
                f"{_GITHUB}/rohitpandey13/academy/7e7919ac6ad5b4c299c7368c05953964820acb8f"
                "/tutorials/geo-located-data/jupyter/notebooks/data/gowalla_events.csv.gz",
                "sha256:82bde51330ab2532dea8965197464dcdc5c29b89511656af7e76c226b79061f5",
                save_as="checkins.txt.gz",
            ),
        ),
    ),
    "gowalla_lightgcn": _DataSet(lightgcn.read_lightgcn, downloads=()),
    **{
        f"sht_{name}": _DataSet(matrices.read_matrices, downloads=()) for name in ("gowalla", "tmall", "yelp")
    },
    "ciao": _DataSet(
        trust.read_trust,
        (
            Download(
                f"{_HGCL}/CiaoDVD/dataraw/rating.mat",
                "sha256:aa793568686285a93286ba9e56954fcce347370ad2e58c785760362ab12d2c2c",
            ),
            Download(
                f"{_HGCL}/CiaoDVD/dataraw/trust.mat",
                "sha256:0a8963ed22e6b534ce8d14e478f54ce0af6f5a3440a67ed5a35e62486580ce3a",
            ),
        ),
    ),
    "epinions": _DataSet(
        trust.read_trust,
        tuple(Download(f"{_HGCL}/Epinions/rawdata/{file}.mat") for file in ("rating", "trustnetwork")),
    ),
    "hgcl_yelp": _DataSet(hgcl.read_hgcl, downloads=()),
    **{
        f"amazon_{category.lower()}": _DataSet(amazon.read_amazon, _amazon_ratings(category))
        for category in amazon.CATEGORIES_2014
        if category != "Beauty"
    },
    "amazon_beauty": _DataSet(
        amazon.read_amazon_beauty, _amazon_ratings("Beauty"), instead=("reviews.csv.gz",)
    ),
    "movielens_100k": _movielens("100k", "0e33842e24a9c977be4e0107933c0723"),
    "movielens_1m": _movielens("1m", "c4d9eecfca2ab87c1945afe126590906"),
    "movielens_10m": _movielens("10m", "ce571fd55effeba0271552578f2648bd"),
    "selfgnn_gowalla": _selfgnn("gowalla", gowalla.read_gowalla),
    "selfgnn_amazon": _selfgnn("amazon", amazon.read_amazon),
    "selfgnn_movielens": _selfgnn("movielens", movielens.read_movielens),
    "selfgnn_yelp": _selfgnn("yelp", None),
    "diginetica": _srgnn(
        f"{_GCE_GNN}/diginetica",
        clicks.read_diginetica,
        "sha256:55694865221c682aaa9df6cd5a4ddccff5de902334df5605c5767ee464e11365",
        "sha256:b2b81f9cb22feb2174feeb3e678b9de5e41ff1653bf23cdaf9046e5404f002ff",
    ),
    "yoochoose1_64": _srgnn(
        f"{_DGNN}/yoochoose1_64",
        clicks.read_clicks,
        "sha256:41408f34a4dcfcd406e034fa14e4b2b583d66fedb1b85d1257645797b94988ae",
        "sha256:3006ec5cb4b695261efd7b2c5780586b0a5e95e948013e356de8fe45188b6375",
    ),
    "tmall": _srgnn(
        f"{_GCE_GNN}/Tmall",
        clicks.read_clicks,
        "sha256:40219a3222bc575e7061bd665c6dcaa4af3c37a8f8975868689ae0375b765d9c",
        "sha256:7813a743324943488c37efa35b511ec649dfcd7697f28f33dcb3d18420d3da5d",
    ),
    "nowplaying": _srgnn(
        f"{_GCE_GNN}/Nowplaying",
        clicks.read_clicks,
        "sha256:963019b0853b49273f81ba591b30be600194f74f71f11e8fc4cf549591416052",
        "sha256:2c51533a05683877c7e696506a410f13216d93886466fd83c3153166829bfcb9",
    ),
    "hyperrec_amazon": _hyperrec("newAmazon", amazon.read_amazon),
    "hyperrec_goodreads": _hyperrec("goodreads_large", goodreads.read_goodreads),
    "goodreads_poetry": _DataSet(
        goodreads.read_goodreads, (Download(f"{_GOODREADS}/goodreads_interactions_poetry.json.gz"),)
    ),
}
