"""The time of one warm query to a saved blend, beside that of each of its members alone.

python benchmarks/blend_query.py DIR
"""

import statistics
import sys
import timeit
from functools import partial

import hgrec_jax as hg
from hgrec_jax.serving.recommender import Recommender


def milliseconds(recommender: Recommender) -> float:
    users = recommender.users
    calls = [partial(recommender.recommend, [user], k=20) for user in users[:: max(1, len(users) // 200)]]
    return 1000 * statistics.median(timeit.timeit(call, number=1) for call in calls)


if __name__ == "__main__":
    blend = hg.load(sys.argv[1])
    members = {
        name: milliseconds(Recommender(scorer, blend._events, blend._exclude_seen))
        for name, scorer in blend._scorer.members.items()
    }
    whole = milliseconds(blend)
    print(", ".join(f"{name} {time:.1f} ms" for name, time in members.items()))
    print(f"{blend}: {whole:.1f} ms, which is {whole / sum(members.values()):.2f} of their sum")
