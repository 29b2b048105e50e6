import csv
import gzip
import json
import pickle
from collections import Counter, defaultdict

import numpy as np
import pytest
from real_data import real

import hgrec_jax as hg
from hgrec_jax.data.timestamps import SECOND
from hgrec_jax.reading.pickles import load_pickle
from hgrec_jax.splits.holdout import holdout
from hgrec_jax.splits.methods import TEST, TRAIN, VALIDATION

TRAINING = [[number, number + 1] for number in range(1, 13)]
# Sessions that repeat, and that start as another does, must stay apart.
TESTS = [[1, 2, 3], [1, 2], [1, 2], [1, 2, 3, 99], [5, 5, 5]]
VIEWS = "sessionId;userId;itemId;timeframe;eventdate\n"


def sequences(log):
    items = log.item_ids.astype(int)[log.items].tolist()
    return [items[start:stop] for start, stop in zip(log.offsets[:-1], log.offsets[1:], strict=True)]


def queries(data):
    """The (prefix, target) pairs that the evaluator gets."""
    test, ids = holdout(data, TEST, data.log), data.log.item_ids.astype(int)
    items, targets = ids[test.histories.items].tolist(), ids[test.answers.indices].tolist()
    spans = zip(test.histories.starts, test.histories.stops, targets, strict=True)
    return Counter((tuple(items[start:stop]), target) for start, stop, target in spans)


def as_queries(prefixes, targets):
    return Counter(zip(map(tuple, prefixes), targets, strict=True))


def write_split(folder, test, training=TRAINING):
    (folder / "all_train_seq.txt").write_bytes(pickle.dumps(training))
    (folder / "test.txt").write_bytes(pickle.dumps(test))
    return folder


def write(folder, name, text):
    (folder / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return folder / name


@pytest.mark.parametrize("step", [1, -1], ids=["shortest first", "longest first"])
def test_test_sessions_are_rebuilt_from_their_prefixes(tmp_path, step):
    cuts = [(session, cut) for session in TESTS for cut in range(1, len(session))[::step]]
    test = [session[:cut] for session, cut in cuts], [session[cut] for session, cut in cuts]
    data = hg.datasets.load("tmall", write_split(tmp_path, test) / "test.txt")
    parts = [sequences(data.log.select(data.parts == part)) for part in (TRAIN, VALIDATION, TEST)]
    assert parts == [TRAINING[:11], TRAINING[11:], TESTS] and queries(data) == as_queries(*test)
    assert data.log.anonymous and (np.diff(data.log.times) > 0).all()


@pytest.mark.parametrize(
    ("test", "message"),
    [
        (([[1, 2]], [3]), "not whole sessions"),
        (([[1, 2], [1]], [3, 4]), "not whole sessions"),
        (([[1, 2], [4], [1]], [3, 5, 2]), "not whole sessions"),
        (([[1], [1, 2, 3]], [2, 4]), "not whole sessions"),
        (([[1]], [2, 3]), "two lists of one length"),
        (([[]], [2]), "one or more item numbers"),
        (([], []), "one or more item numbers"),
        (([["a"]], [2]), "not in SR-GNN's format"),
        (None, "two lists of one length"),
    ],
)
def test_pairs_that_are_not_whole_sessions_are_refused(tmp_path, test, message):
    with pytest.raises(hg.HgrecError, match=message):
        hg.datasets.load("diginetica", write_split(tmp_path, test))


def test_prefixes_in_place_of_training_sessions_or_a_missing_file_are_refused(tmp_path):
    pairs = ([[1]], [2])
    with pytest.raises(hg.HgrecError, match=r"all_train_seq\.txt must list sequences"):
        hg.datasets.load("diginetica", write_split(tmp_path, pairs, training=pairs))
    (tmp_path / "all_train_seq.txt").unlink()
    with pytest.raises(hg.HgrecError, match="lacks all_train_seq"):
        hg.datasets.load("diginetica", tmp_path)


@pytest.mark.parametrize(
    ("name", "n_examples", "n_queries"),
    [
        ("diginetica", 719_470, 60_858),
        ("yoochoose1_64", 369_859, 55_898),
        ("tmall", 351_268, 25_898),
        ("nowplaying", 825_304, 89_824),
    ],
)
@pytest.mark.slow
def test_the_evaluator_gets_the_published_queries(name, n_examples, n_queries):
    published = as_queries(*load_pickle(real(name) / "test.txt"))
    data = hg.datasets.load(name, real(name))
    assert queries(data) == published and published.total() == n_queries
    earlier = data.log.select(data.parts != TEST)
    assert len(earlier) - earlier.n_users == n_examples


def test_diginetica_views_are_ordered_by_timeframe(tmp_path):
    rows = "1;NA;7;1000;2016-05-09\n1;NA;8;900;2016-05-09\n2;4;7;5;2016-05-01\n1;NA;9;1100;2016-05-10\n"
    write(tmp_path, "train-item-views.csv", VIEWS + rows)
    log = hg.datasets.load("diginetica", tmp_path)
    assert log.anonymous and sequences(log) == [[8, 7, 9], [7]]


def test_the_diginetica_sample_matches_a_loop_over_its_rows():
    path, views = real("samples/diginetica_item_views.csv"), defaultdict(list)
    for session, _, item, timeframe, day in csv.reader(path.read_text().splitlines()[1:], delimiter=";"):
        views[session].append((int(timeframe), int(item), day))
    kept = [sorted(session) for session in views.values() if len(session) > 1]
    counts = Counter(item for session in kept for _, item, _ in session)
    kept = [[view for view in session if counts[view[1]] >= 5] for session in kept]
    kept = [session for session in kept if len(session) > 1]

    log = hg.k_core(hg.datasets.load("diginetica", path), 2, items=5, one_pass=True)
    assert sorted(sequences(log)) == sorted([item for _, item, _ in session] for session in kept)
    last_week = sum(len(session) for session in kept if session[-1][2] >= "2016-05-26")
    assert (hg.split(log, "sessions", test="7 days").parts == TEST).sum() == last_week
    assert hg.split(log, "sessions").each_event


def test_the_yoochoose_sample_matches_a_count_of_its_rows():
    path = real("samples/yoochoose_clicks.tsv")
    rows = [line.split() for line in path.read_text().splitlines()[1:]]
    log = hg.datasets.load("yoochoose1_64", path)
    assert dict(zip(log.user_ids, np.diff(log.offsets), strict=True)) == Counter(row[0] for row in rows)
    whole, small = (hg.split(log, "sessions", train_share=share) for share in (1, 1 / 64))
    examples = [
        (data.parts != TEST).sum() - len(set(data.log.users[data.parts != TEST])) for data in (whole, small)
    ]
    assert 0 <= examples[1] - examples[0] / 64 < np.diff(log.offsets).max()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("yoochoose-clicks.dat", "1,2014-04-07T10:54:09.868Z,5,0\n1,2014-04-07T10:51:09.277Z,6,S\n"),
        ("clicks.tsv", "UserId\tItemId\tSessionId\tTime\n3\t5\t1\t1396868049.868\n3\t6\t1\t1396867869.277\n"),
    ],
)
def test_raw_clicks_are_anonymous_sessions(tmp_path, name, text):
    log = hg.datasets.load("yoochoose1_64", write(tmp_path, name, text))
    assert log.anonymous and sequences(log) == [[6, 5]] and log.times[0] == 1396867869_277000


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("newAmazon_all.txt", "1\t5\t1514764800\t0\n1\t6\t1500000000\t0\n"),
        ("ratings.csv", "A1,5,4.0,1514764800\nA1,6,1.0,1500000000\n"),
    ],
)
def test_hyperrec_amazon_reads_the_authors_format_and_ratings(tmp_path, name, text):
    log = hg.datasets.load("hyperrec_amazon", write(tmp_path, name, text))
    assert sequences(log) == [[6, 5]] and (log.times // SECOND).tolist() == [1500000000, 1514764800]


def shelved(book, added):
    return json.dumps({"user_id": "0e1", "book_id": book, "is_read": False, "date_added": added}) + "\n"


@pytest.mark.parametrize("name", ["goodreads_poetry", "hyperrec_goodreads"])
def test_goodreads_events_are_timed_by_date_added_with_its_offset(tmp_path, name):
    text = shelved("5", "Sat Dec 31 16:00:00 -0800 2016") + shelved("6", "Fri Apr 19 08:15:15 -0700 2013")
    path = write(tmp_path, "goodreads_interactions_comics_graphic.json.gz", text)
    log = hg.datasets.load(name, path)
    assert sequences(hg.datasets.load(name, tmp_path)) == sequences(log)
    assert log.user_ids.tolist() == ["0e1"] and sequences(log) == [[6, 5]]
    assert (log.times // SECOND).tolist() == [1366384515, 1483228800]


@pytest.mark.parametrize(
    ("name", "file", "text", "message"),
    [
        ("diginetica", "views.csv", VIEWS + "1;NA;7;soon;2016-05-09\n", "soon"),
        ("diginetica", "views.csv", VIEWS + "1;NA;7;;2016-05-09\n", "line 2 has no order"),
        (
            "diginetica",
            "views.csv",
            VIEWS + "1;NA;7;9;2016-05-09\n1;NA;;5;2016-05-09\n",
            "line 3 has no item",
        ),
        ("diginetica", "views.csv", VIEWS, "no events"),
        ("yoochoose1_64", "yoochoose-buys.dat", "1,2014-04-07T10:54:09.868Z,5,99,1\n", "not a click log"),
        ("hyperrec_amazon", "a_all.txt", "1\t5\t1514764800\t0\n1\t6\tlater\t0\n", "line 2"),
        (
            "goodreads_poetry",
            "books.json",
            '{"book_id": "1"}\n',
            r"books\.json: column 'user_id' names no user",
        ),
        ("goodreads_poetry", "a.json", shelved("1", "May"), "'May' does not fit"),
        ("goodreads_poetry", "a.json.gz", shelved("1", "May")[:20], "not a whole Goodreads"),
        ("goodreads_poetry", "a.json.gz", "", "no events"),
        *(
            (name, "orders.csv", "who,what,when\nann,7,2024-01-01\n", "--item and --time")
            for name in ("diginetica", "nowplaying", "hyperrec_amazon", "goodreads_poetry")
        ),
    ],
)
def test_bad_files_are_named(tmp_path, name, file, text, message):
    with pytest.raises(hg.HgrecError, match=message):
        hg.datasets.load(name, write(tmp_path, file, text))
