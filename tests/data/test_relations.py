import numpy as np
import pandas as pd
import pytest

import hgrec_jax as hg
from hgrec_jax.data.relations import relation_matrix
from hgrec_jax.splits.methods import TEST, TRAIN, VALIDATION
from hgrec_jax.splits.random_draws import spare_items


def table(text):
    return pd.DataFrame([pair.split(":") for pair in text.split()])


def log_of(text):
    return hg.read_interactions(table(text), user=0, item=1)


def dense(log, name):
    matrix = relation_matrix(log, name)
    assert matrix.dtype == bool and matrix.format == "csr"
    return matrix.toarray().astype(int).tolist()


@pytest.fixture(scope="module")
def log():
    return log_of("a:x a:y b:y b:z c:x c:z")


def test_the_rule_is_applied_and_counted(log, caplog):
    friends = table("a:b b:a a:b c:a c:c b:b a:q q:a q:q")
    linked = hg.with_relations(log, friends=friends, related_items=table("z:y"))
    assert dense(linked, "friends") == [[0, 1, 1], [1, 0, 0], [1, 0, 0]]
    assert dense(linked, "related_items") == [[0, 0, 0], [0, 0, 1], [0, 1, 0]]
    assert caplog.messages == [
        "friends: of 9 pairs, 3 dropped for an id that is not in the log, 2 dropped as self loops, "
        "1 dropped as duplicates, 1 one-way and counted both ways; "
        "related_items: of 1 pairs, 1 one-way and counted both ways"
    ]
    assert not log.relations and relation_matrix(linked, "categories") is None


def test_clean_relations_are_silent_and_add_up(log, caplog):
    linked = hg.with_relations(hg.with_relations(log, friends=table("a:b b:a")), categories=table("x:x"))
    assert linked.relations.keys() == {"friends", "categories"} and not caplog.messages


def test_an_item_has_any_number_of_categories(log):
    linked = hg.with_relations(log, categories=table("x:toy x:art z:toy z:toy q:car"))
    assert dense(linked, "categories") == [[1, 1], [0, 0], [0, 1]]


def test_matrices_follow_the_numbering_of_a_part(log):
    linked = hg.with_relations(log, friends=table("a:b b:c"), categories=table("x:art z:toy"))
    part = linked.select(linked.users > 0)
    assert dense(part, "friends") == [[0, 1], [1, 0]]
    assert dense(linked.select(linked.items > 0), "categories") == [[0], [1]]
    assert relation_matrix(linked.select(linked.users != 1), "friends") is None


def test_a_split_keeps_its_parts(log):
    data = hg.split(log, "random", validation=0.2, test=0.2)
    assert not data.train.relations
    linked = hg.with_relations(data, friends=table("a:b"))
    assert linked.parts is data.parts and dense(linked.train, "friends")[0] == [0, 1, 0]


@pytest.mark.parametrize(
    "text", ["x,book\nz,toy\n", "item,category\nx,book\nz,toy\n", "sku\tkind\r\nx\tbook\r\nz\ttoy\r\n"]
)
def test_files_with_and_without_a_header(log, tmp_path, text):
    (tmp_path / "kinds.csv").write_bytes(text.encode())
    linked = hg.with_relations(log, categories=tmp_path / "kinds.csv")
    assert linked.relations["categories"].tolist() == [["x", "book"], ["z", "toy"]]


def test_numbers_match_ids_as_text():
    linked = hg.with_relations(log_of("1:x 2:x 02:x"), friends=pd.DataFrame({"a": [1], "b": [2.0]}))
    assert np.argwhere(dense(linked, "friends")).tolist() == [[1, 2], [2, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("toy,x\nart,y\n", "no pair matches the log.*item, then category"),
        ("item,category\n", "no rows"),
        (None, "no such file"),
    ],
)
def test_bad_files(log, tmp_path, text, message):
    if text:
        (tmp_path / "kinds.csv").write_text(text)
    with pytest.raises(hg.HgrecError, match=f"^categories: .*{message}"):
        hg.with_relations(log, categories=tmp_path / "kinds.csv")


def test_bad_arguments(log):
    sessions = hg.read_interactions(table("s:x"), session=0, item=1)
    for data, friends, message in [
        (table("a:x"), table("a:b"), "a log or a split"),
        (log, [("a", "b")], "cannot read a list"),
        (log, table("a"), "two columns, user and friend"),
        (sessions, table("s:s"), "anonymous"),
    ]:
        with pytest.raises(hg.HgrecError, match=message):
            hg.with_relations(data, friends=friends)


def part(data, number):
    log = data.log
    return set((log.user_ids[log.users] + ":" + log.item_ids[log.items])[data.parts == number])


@pytest.mark.parametrize("prune", [False, True])
def test_one_per_user_holds_out_what_training_knows(prune):
    rng = np.random.default_rng(0)
    # Sparse, so that users compete for an item's last row; and with repeats.
    events = pd.DataFrame({"user": rng.integers(60, size=250), "item": rng.integers(120, size=250)})
    log = hg.read_interactions(pd.concat([events, events[:50]]))
    splits = [hg.split(log, "one_per_user", prune=prune, seed=seed) for seed in (0, 0, 1, 2, 3)]
    assert part(splits[0], TEST) == part(splits[1], TEST) != part(splits[2], TEST)
    for data in splits:
        assert (data.train.n_users, data.train.n_items) == (data.log.n_users, data.log.n_items)
        train, validation, test = (part(data, number) for number in (TRAIN, VALIDATION, TEST))
        assert not (train & validation or train & test or validation & test)
        for held_out in (validation, test):
            assert 20 < len(held_out) == len({pair.split(":")[0] for pair in held_out})
        assert prune or len(data.log) == len(log)


def test_a_user_whose_draw_collides_draws_again():
    log = log_of("a:x a:y b:x b:y c:z")
    for seed in range(8):
        drawn = spare_items(log, np.ones(5, bool), np.random.default_rng(seed))
        assert drawn.tolist() in ([True, False, False, True, False], [False, True, True, False, False])


def test_pruning_follows_trust_until_nothing_changes():
    log = log_of(" ".join(f"{user}:{item}" for user in "abcdefgh" for item in "wxyz") + " i:x d:only")
    # d trusts nobody, e only d, f only e, g only itself, and h only i, who has one item.
    linked = hg.with_relations(log, friends=table("a:b b:a c:a a:d e:d f:e g:g h:i i:a"))
    data = hg.split(linked, "one_per_user", prune=True)
    assert data.log.user_ids.tolist() == ["a", "b", "c"] and "only" not in data.log.item_ids
    assert hg.split(log, "one_per_user", prune=True).log.user_ids.tolist() == list("abcdefgh")
    with pytest.raises(hg.HgrecError, match="pruning leaves no user"):
        hg.split(hg.with_relations(log, friends=table("a:b b:c")), "one_per_user", prune=True)


def test_pruning_keeps_the_demo_log():
    data = hg.split(hg.datasets.load("demo"), "one_per_user", prune=True)
    assert len(part(data, TEST)) > 590 and relation_matrix(data.train, "friends") is not None
