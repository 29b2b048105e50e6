"""Downloads, from a loopback server that stands in for every host."""

import hashlib
import shutil
import stat
import subprocess
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import authors_files
import pytest
import requests
from real_data import real

import hgrec_jax as hg
from hgrec_jax.blends.config import resolve_run
from hgrec_jax.datasets import named
from hgrec_jax.training.experiment import read_config
from hgrec_jax.training.objective import Objective

ROOT = Path(__file__).parents[2]
PAGE = b"<!DOCTYPE html>\n<html>\n<head><title>Sign in, please</title></head>\n</html>\n"
BY_HAND = ["blend_grocery", "hgcl_yelp", "repeat_grocery", "sht_tmall", "sht_yelp"]


class Hosts(HTTPServer):
    """`files` has each address's content. `faults` are met in turn: another body, or "drop"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.faults, self.requests = {}, [], 0


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        content = self.server.files.get(self.path[1:])
        if content is None:
            return self.send_error(404)
        fault = self.server.faults.pop(0) if self.server.faults else content
        self.send_response(200)
        self.send_header("Content-Length", str(len(content if fault == "drop" else fault)))
        self.end_headers()
        return self.wfile.write(content[: len(content) // 2] if fault == "drop" else fault)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A folder for each set, with part of the demo log in that set's format."""
    root, log = tmp_path_factory.mktemp("published"), hg.first_visits(hg.datasets.load("demo"))
    log = log.select(log.users < 150)
    for name in ("gowalla", "amazon", "movielens", "yelp"):
        authors_files.write_selfgnn(root / f"selfgnn_{name}", log)
    for name in ("diginetica", "yoochoose1_64", "tmall", "nowplaying"):
        authors_files.write_srgnn(root / name, log)
    for name in ("ciao", "epinions"):
        authors_files.write_ratings_and_trust(root / name, log)
    authors_files.write_hgcl(root / "ciao", log)
    authors_files.write_hyperrec(root / "hyperrec_amazon", log)
    authors_files.write_hyperrec(root / "hyperrec_goodreads", log, "goodreads_large")
    authors_files.write_lightgcn(root / "gowalla_lightgcn", log, lines=29_858)
    authors_files.write_checkins(root / "gowalla_nyc", log)
    authors_files.write_amazon(root / "amazon_beauty", log)
    return root


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HGREC_DATA", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def empty_hosts(home, monkeypatch):
    get = requests.get
    with Hosts() as server:
        here = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(requests, "get", lambda url, **options: get(f"{here}/{url}", **options))
        monkeypatch.setattr(time, "sleep", lambda _: None)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def hosts(empty_hosts, published, monkeypatch):
    """They serve the written files, and the checksums are those files'."""
    for name, data_set in named._SETS.items():
        downloads = []
        for download in data_set.downloads:
            if (file := published / (data_set.folder or name) / download.name).exists():
                content = empty_hosts.files[download.url] = file.read_bytes()
                checksum = download.checksum and f"sha256:{hashlib.sha256(content).hexdigest()}"
                downloads.append(replace(download, checksum=checksum))
        monkeypatch.setitem(named._SETS, name, replace(data_set, downloads=tuple(downloads)))
    return empty_hosts


@pytest.mark.parametrize("path", sorted(ROOT.glob("experiments/*.py")), ids=lambda path: path.stem)
@pytest.mark.slow
def test_an_experiment_starts_from_an_empty_data_folder(path, hosts):
    if path.stem in BY_HAND:
        name = path.stem.removeprefix("repeat_").removeprefix("blend_")
        with pytest.raises(hg.HgrecError, match=rf"(https://|pip download).* in .*home/{name}$"):
            resolve_run(read_config(path))
        return
    settings = resolve_run(read_config(path))
    train = settings.data.train
    if getattr(settings, "losses", None):
        assert next(Objective.of(settings, train).batches()).valid.any()
    assert (hosts.requests > 0) == (path.stem != "selfgnn_demo")


@pytest.mark.skipif(shutil.which("make") is None, reason="make is not installed")
def test_the_list_of_experiments_marks_those_that_cannot_download():
    listed = subprocess.run(["make", "-s", "exp", "NAME="], cwd=ROOT, capture_output=True, text=True).stdout
    assert [line.split()[0] for line in listed.splitlines() if "by hand" in line] == BY_HAND


@pytest.mark.parametrize(
    "name", ["gowalla_nyc", "gowalla_lightgcn", "ciao", "epinions", "diginetica", "yoochoose1_64", "tmall"]
)
def test_the_real_files_match_their_checksums(name):
    checked = [download for download in named._SETS[name].downloads if download.checksum]
    found = [hashlib.sha256((real(name) / download.name).read_bytes()).hexdigest() for download in checked]
    assert checked and [f"sha256:{digest}" for digest in found] == [download.checksum for download in checked]


def test_a_set_is_downloaded_once_with_progress_for_all_to_read(hosts, home, published, capsys):
    for _ in range(2):
        assert hg.datasets.load("amazon_beauty").n_users > 100
    [file] = (home / "amazon_beauty").iterdir()
    assert hosts.requests == 1 and file.read_bytes() == (published / "amazon_beauty" / file.name).read_bytes()
    assert file.stat().st_mode & stat.S_IROTH
    output = capsys.readouterr()
    assert "100%" in output.err and not output.out


def test_a_dropped_connection_is_tried_again(hosts):
    hosts.faults = ["drop", "drop"]
    assert hg.datasets.load("amazon_beauty").n_users > 100 and hosts.requests == 3


@pytest.mark.parametrize("fault", ["drop", "page", "cut"])
@pytest.mark.parametrize(
    "name", ["gowalla_nyc", "selfgnn_gowalla", "gowalla_lightgcn", "hgcl_ciao", "hyperrec_amazon_split"]
)
@pytest.mark.slow
def test_a_bad_download_ends_in_one_line_and_the_next_run_mends_it(hosts, name, fault):
    first = named._SETS[name].downloads[0]
    content = hosts.files[first.url]
    cut = content[: content.rfind(b"\n", 0, len(content) // 2) + 1 or len(content) // 2]
    tries = 3 if first.checksum or fault == "drop" else 1
    hosts.faults = [{"drop": "drop", "page": PAGE, "cut": cut}[fault]] * tries
    with pytest.raises(hg.HgrecError, match=r"^[^\n]*run again[^\n]*$") as error:
        hg.datasets.load(name)
    assert first.name in str(error.value)
    data = hg.datasets.load(name)
    assert getattr(data, "log", data).n_users == 150


def test_a_bad_file_that_was_there_before_is_kept_and_named(hosts, home):
    (home / "amazon_beauty").mkdir(parents=True)
    (file := home / "amazon_beauty/ratings_Beauty.csv").write_bytes(PAGE)
    with pytest.raises(hg.HgrecError, match=f"delete {file} and run again"):
        hg.datasets.load("amazon_beauty")
    assert file.read_bytes() == PAGE


def test_a_host_that_lacks_the_file_says_which_to_put_where(empty_hosts, home):
    with pytest.raises(
        hg.HgrecError, match=f"download failed.* get https://.* at {home}/gowalla_nyc/checkins"
    ):
        hg.datasets.load("gowalla_nyc")


def test_check_ins_are_read_when_their_friends_cannot_be_had(hosts, caplog):
    del hosts.files[named._SETS["gowalla_nyc"].downloads[1].url]
    assert not hg.datasets.load("gowalla_nyc").relations and "going on without friends.tsv" in caplog.text


def test_a_folder_that_cannot_be_made(hosts, home):
    home.touch()
    with pytest.raises(hg.HgrecError, match="^cannot write.*HGREC_DATA"):
        hg.datasets.load("gowalla_nyc")


def test_ratings_stand_in_for_the_split_of_hgcl_with_a_warning(hosts, caplog):
    log = hg.datasets.load("ciao")
    assert len(hg.datasets.load("hgcl_ciao")) == len(log) and "not HGCL's own split" in caplog.text
