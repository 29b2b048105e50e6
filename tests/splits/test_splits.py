from collections import Counter

import numpy as np
import pytest

from hgrec_jax.data.filters import first_visits, k_core
from hgrec_jax.data.interactions import from_columns
from hgrec_jax.data.timestamps import DAY
from hgrec_jax.errors import HgrecError
from hgrec_jax.splits.methods import TEST, TRAIN, VALIDATION, split

SEEDS = range(5)


def log_of(text, timed=True):
    """Each word is a user's letter, an item's letter and a day."""
    words = text.split()
    times = np.array([int(word[2:]) * DAY for word in words]) if timed else None
    return from_columns([word[0] for word in words], [word[1] for word in words], times)[0]


def pairs(log, keep=slice(None)):
    return (log.user_ids[log.users] + log.item_ids[log.items])[keep].tolist()


def parts_of(data):
    return [" ".join(pairs(data.log, data.parts == part)) for part in (TRAIN, VALIDATION, TEST)]


def random_log(seed):
    rng = np.random.default_rng(seed)
    users, items = (rng.geometric(0.06, 400) for _ in range(2))
    return from_columns([f"u{n}" for n in users], [f"i{n}" for n in items], rng.integers(40, size=400) * DAY)[
        0
    ]


def test_first_visits_keeps_the_earliest_not_the_first_row():
    log = first_visits(log_of("Ax5 Ay3 Ax1 Bx2 Bx2"))
    assert pairs(log) == ["Ax", "Ay", "Bx"] and (log.times // DAY).tolist() == [1, 3, 2]


def test_k_core_repeats_until_nothing_drops():
    # w goes, which leaves D too few; then z goes, and then C.
    log = k_core(log_of("Ax1 Ay2 Bx1 By2 Cy1 Cz2 Dz1 Dw2"), 2)
    assert pairs(log) == ["Ax", "Ay", "Bx", "By"] and (log.n_users, log.n_items) == (2, 2)


def test_k_core_takes_another_least_for_items():
    assert pairs(k_core(log_of("Ax1 Ay2 Bx1"), 2, items=1)) == ["Ax", "Ay"]


@pytest.mark.parametrize("seed", SEEDS)
def test_k_core_matches_dropping_one_event_at_a_time(seed):
    log = random_log(seed)
    left = list(zip(log.user_ids[log.users], log.item_ids[log.items], strict=True))
    counts = Counter(name for event in left for name in event)
    while weak := next((event for event in left if min(counts[name] for name in event) < 5), None):
        left.remove(weak)
        counts.subtract(weak)
    assert pairs(k_core(log, 5)) == [user + item for user, item in left]


def test_leave_last_out_breaks_ties_by_row_order():
    assert parts_of(split(log_of("Az2 Ay2 Ax1 Bx1 By2"))) == ["Ax Bx By", "Az", "Ay"]


@pytest.mark.parametrize("seed", SEEDS)
def test_leave_last_out_holds_out_the_end_of_the_drawn_users(seed):
    data = split(random_log(seed), max_users=7, seed=seed)
    tests = np.flatnonzero(data.parts == TEST)
    assert len(tests) == 7 and np.isin(tests + 1, data.log.offsets).all()
    assert np.flatnonzero(data.parts == VALIDATION).tolist() == (tests - 1).tolist()
    assert data.train.n_users == data.log.n_users


@pytest.mark.parametrize(
    "options", [{"validation": 0.2, "test": 0.2}, {"validation": "1970-01-03", "test": "1970-01-04"}]
)
def test_events_at_a_cut_in_time_go_to_the_later_part(options):
    data = split(log_of("Ax1 Ay2 Az3 Bx0 By3"), "time", **options)
    assert parts_of(data) == ["Ax Bx", "Ay", "Az By"]


@pytest.mark.parametrize("seed", SEEDS)
def test_parts_by_time_do_not_overlap(seed):
    data = split(random_log(seed), "time")
    train, validation, test = (data.log.times[data.parts == part] for part in (TRAIN, VALIDATION, TEST))
    assert train.max() < validation.min() and validation.max() < test.min()
    assert min(len(validation), len(test)) >= 40


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_split_moves_whole_pairs_and_keeps_every_user(seed):
    log = random_log(seed)
    data = split(log, "random", seed=seed)
    train, validation, test = (set(part.split()) for part in parts_of(data))
    total = len(set(pairs(log)))
    assert len(train) + len(validation) + len(test) == total
    assert (len(validation), len(test)) == (round(0.1 * total), round(0.2 * total))
    assert data.train.n_users == log.n_users
    assert parts_of(data) == parts_of(split(log, "random", seed=seed))
    assert parts_of(data) != parts_of(split(log, "random", seed=seed + 1))


def test_given_parts_are_kept_whatever_their_times():
    data = split(log_of("Ax5 By1"), "given", validation=log_of("Bx2"), test=log_of("Az1 Cx3"))
    assert parts_of(data) == ["Ax By", "Bx", "Az Cx"]
    assert data.train.item_ids.tolist() == ["x", "y"]


def test_given_draws_validation_from_training_only():
    log = random_log(0)
    train, validation, test = parts_of(split(log, "given", test=log_of("Az1")))
    assert sorted(f"{train} {validation}".split()) == sorted(pairs(log)) and test == "Az"


@pytest.mark.parametrize("cut", ["1970-01-06", 9 / 15])
@pytest.mark.parametrize(
    ("options", "parts"),
    [
        ({}, ["Ax Ay", "Az", "Ax"]),
        ({"min_item_events": 1}, ["Ax Ay Cx Cy", "Aw Cv", "Az Cz"]),
        ({"min_before": 1}, ["Ax Ay Bx", "Az By", "Ax Bz"]),
        ({"min_after": 1}, ["Ax Ay Cx Cy", "Az Cz", "Ax"]),
    ],
)
def test_cutting_time_filters_items_then_users_and_drops_later_events(cut, options, parts):
    log = log_of("Ax1 Ay2 Aw5 Az5 Ax5 Ay9 Bx4 By6 Bz7 Cx1 Cy2 Cv6 Cz7 Dx3 Ex8")
    options = {"min_item_events": 2, "min_before": 2} | options
    assert parts_of(split(log, "cutting_time", cut=cut, **options)) == parts


@pytest.mark.parametrize("seed", SEEDS)
def test_cutting_time_matches_a_loop_over_users(seed):
    log, cut = random_log(seed), 30 * DAY
    counts, expected = Counter(log.items), [[], [], []]
    for user in range(log.n_users):
        events = [at for at in np.flatnonzero(log.users == user) if counts[log.items[at]] >= 4]
        copies = {}
        for at in events:
            copies.setdefault((log.times[at], log.items[at]), []).append(at)
        before, after = (
            [own for (time, _), own in copies.items() if time < cut],
            [own for (time, _), own in copies.items() if time >= cut],
        )
        if len(before) >= 5 and len(after) >= 2:
            for part, chosen in zip(expected, (before, after[:1], after[1:2]), strict=True):
                part += sum(chosen, [])
    data = split(log, "cutting_time", cut="1970-01-31", min_item_events=4)
    assert parts_of(data) == [" ".join(pairs(log, part)) for part in expected]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda log: k_core(log, 4), "leaves no events"),
        (lambda log: split(log_of("Ax1 Ay2")), "no validation events"),
        (lambda log: split(log_of("Ax Ay Az", timed=False)), "needs event times"),
        (lambda log: split(log, max_users=0.5), "max_users must be a whole number"),
        (lambda log: split(log, "rndom"), "did you mean 'random'"),
        (lambda log: split(log, "time", tset=0.1), "did you mean 'test'"),
        (lambda log: split(log, "random", test=20), "between 0 and 1"),
        (lambda log: split(log, "time", test="soon"), "cannot read"),
        (lambda log: split(log, "given"), "needs test="),
        (lambda log: split(log, "given", test=log_of("Aw", timed=False)), "some do not"),
        (lambda log: split(log, "cutting_time"), "move cut, or lower min_item_events"),
        (lambda log: split(log, "cutting_time", min_before="5"), "min_before counts events"),
        (lambda log: split("events.csv"), "read_interactions"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(HgrecError, match=message):
        call(log_of("Ax1 Ay2 Az3"))
