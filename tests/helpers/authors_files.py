"""Writes a log in the formats in which the papers' authors publish their data."""

import gzip
import pickle

import numpy as np
import scipy.io
from scipy import sparse


def sequences(log):
    return [log.items[start:stop].tolist() for start, stop in zip(log.offsets, log.offsets[1:], strict=False)]


def negatives_of(log, count):
    """For each user, items that they never took, drawn with replacement as the authors do."""
    rng = np.random.default_rng(0)
    return [rng.choice(np.setdiff1d(range(log.n_items), own), count).tolist() for own in sequences(log)]


def matrix(log, keep=slice(None)):
    pairs = log.users[keep], log.items[keep]
    return sparse.csr_matrix((np.ones(len(pairs[0])), pairs), shape=(log.n_users, log.n_items))


def dump(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(pickle.dumps(content))


def write_selfgnn(folder, log, negatives=999, test_in_sequence=False):
    """Each user with three events tests on their last."""
    tested = np.diff(log.offsets) >= 3
    training = ~np.isin(np.arange(len(log)), log.offsets[1:][tested] - 1)
    intervals = (log.times - log.times.min()) * 3 // (np.ptp(log.times) + 1)
    users = list(zip(sequences(log), tested, negatives_of(log, negatives), strict=True))
    dump(
        folder,
        sequence=[own[:-1] if test and not test_in_sequence else own for own, test, _ in users],
        tst_int=[own[-1] if test else None for own, test, _ in users],
        test_dict={n + 1: [item + 1 for item in drawn] for n, (_, test, drawn) in enumerate(users) if test},
        trn_mat_time=[
            matrix(log, training),
            [matrix(log, training & (intervals == t)) for t in range(3)],
            None,
        ],
    )


def write_hyperrec(folder, log, stem="newAmazon", negatives=100):
    folder.mkdir(parents=True, exist_ok=True)
    events = zip(log.users + 1, log.items + 1, log.times // 10**6, strict=True)
    (folder / f"{stem}_all.txt").write_text("".join(f"{u}\t{i}\t{t}\t0\n" for u, i, t in events))
    rows = (f"{u + 1}\t{i + 1}\n" for u, drawn in enumerate(negatives_of(log, negatives)) for i in drawn)
    (folder / f"{stem}_test_neg.txt").write_text("user_id\titem_id\n" + "".join(rows))


def write_hgcl(folder, log):
    """`log` has no repeats. Each user tests on their last item, and trusts the next user."""
    candidates = [
        [user, item]
        for user, (own, drawn) in enumerate(zip(sequences(log), negatives_of(log, 99), strict=True))
        for item in [own[-1], *drawn]
    ]
    training = matrix(log, ~np.isin(np.arange(len(log)), log.offsets[1:] - 1))
    trust = sparse.eye(log.n_users, k=1, format="csr")
    categories = sparse.csr_matrix(np.arange(log.n_items)[:, None] % 5)
    dump(folder, **{"data.pkl": (training, candidates, trust, categories, {})})


def write_ratings_and_trust(folder, log):
    folder.mkdir(parents=True, exist_ok=True)
    users = np.arange(log.n_users)
    scipy.io.savemat(folder / "rating.mat", {"rating": np.stack([log.users, log.items, log.items % 5], 1)})
    for name in ("trust.mat", "trustnetwork.mat"):
        scipy.io.savemat(folder / name, {"trustnetwork": np.stack([users, np.roll(users, 1)], 1)})


def write_srgnn(folder, log):
    training, test = sequences(log)[:-20], sequences(log)[-20:]
    pairs = [(own[:length], own[length]) for own in test for length in range(1, len(own))]
    dump(folder, **{"all_train_seq.txt": training, "test.txt": tuple(map(list, zip(*pairs, strict=True)))})


def write_lightgcn(folder, log, lines=0):
    """Users with no items fill train.txt up to `lines`."""
    folder.mkdir(parents=True, exist_ok=True)
    users = sequences(log) + [[]] * (lines - log.n_users)
    for name, part in {"train.txt": slice(-1), "test.txt": slice(-1, None)}.items():
        rows = (" ".join(map(str, [user, *own[part]])) for user, own in enumerate(users))
        (folder / name).write_text("\n".join(rows))


def write_checkins(folder, log):
    folder.mkdir(parents=True, exist_ok=True)
    times = log.to_frame()["time"].dt.strftime("%Y-%m-%dT%H:%M:%SZ")
    rows = (f"{u}\t{t}\t40.7\t-73.9\t{i}\n" for u, i, t in zip(log.users, log.items, times, strict=True))
    (folder / "checkins.txt.gz").write_bytes(gzip.compress("".join(rows).encode()))
    (folder / "friends.tsv").write_text("uid\tfid\n0\t1\n1\t0\n")


def write_amazon(folder, log):
    folder.mkdir(parents=True, exist_ok=True)
    events = zip(log.users, log.items, log.times // 10**6, strict=True)
    (folder / "ratings_Beauty.csv").write_text("".join(f"A{u},B{i},5.0,{t}\n" for u, i, t in events))
