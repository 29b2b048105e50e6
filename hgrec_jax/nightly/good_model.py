"""The gate's second question: is the model good? Each check is paired by query, and allows for noise."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from hgrec_jax.data.ids import NONE, find_ids
from hgrec_jax.devices import Devices
from hgrec_jax.errors import HgrecError
from hgrec_jax.evaluation.evaluator import Evaluator
from hgrec_jax.evaluation.report import trivial_rules
from hgrec_jax.models import Popularity
from hgrec_jax.nightly.same_log import is_new
from hgrec_jax.ranking.known_events import KnownEvents
from hgrec_jax.ranking.scorers import ModelScorer, Scorer
from hgrec_jax.splits.methods import TEST, VALIDATION
from hgrec_jax.splits.protocol import Protocol
from hgrec_jax.training.run import Tested

METRIC = "ndcg@10"
_MOST_QUERIES, _LEAST_USERS = 3000, 10
# A model is clearly worse if it falls short of this share of a score by so many standard errors.
_OF_A_RULE, _OF_THE_LAST_MODEL, _STANDARD_ERRORS = 0.95, 0.8, 2.5


def loses_to_a_rule(tested: Tested) -> Iterator[str]:
    test = Evaluator(tested.protocol, TEST, tested.known, _MOST_QUERIES)
    own = _scores(test, tested.scorer.on(Devices()))
    rules = {
        name: _scores(test, ModelScorer.untrained(rule, test.known))
        for name, rule in trivial_rules(test).items()
    }
    for name in sorted(rules, key=lambda name: -rules[name].mean()):
        if _is_clearly_below(own, _OF_A_RULE * rules[name], test):
            yield f"its {METRIC} is {own.mean():.4f}, and that of {name} is {rules[name].mean():.4f}"


def loses_to_the_last(tested: Tested, scorer: Scorer, events: KnownEvents) -> Iterator[str]:
    """On the test events that came after the last model's, among the items that both know."""
    past = events.as_known_to_model()
    try:
        protocol = _new_to_both(tested, events)
        new, last = (Evaluator(protocol, TEST, known, _MOST_QUERIES) for known in (tested.known, past))
    except HgrecError:  # there are no such events
        return
    own, earlier = _scores(new, tested.scorer.on(Devices())), _scores(last, scorer)
    if not _is_clearly_below(own, _OF_THE_LAST_MODEL * earlier, new):
        return
    # The last model has trained up to its log's end, and the tested one only up to its cut. What popularity
    # loses by being that much older, the tested model may lose too.
    stale, fresh = (
        ModelScorer.untrained(Popularity(recent=True), log) for log in (tested.known, events.as_log())
    )
    with_stale, with_fresh = _scores(new, stale).mean(), _scores(last, fresh).mean()
    allowance = min(1, with_stale / with_fresh) if with_fresh else 1
    if _is_clearly_below(own, allowance * _OF_THE_LAST_MODEL * earlier, new):
        yield (
            f"on the events that are new to both, its {METRIC} is {own.mean():.4f}, "
            f"and the last model's is {earlier.mean():.4f}"
        )


def _new_to_both(tested: Tested, last: KnownEvents) -> Protocol:
    data = tested.protocol.data
    is_tested = data.parts == TEST
    is_target = is_tested & is_new(data.log, last)
    is_known = [find_ids(ids, data.log.item_ids) != NONE for ids in (last.item_ids, tested.known.item_ids)]
    keep = ~is_target | (is_known[0] & is_known[1])[data.log.items]
    log = data.log.take(keep).with_catalogue(data.log.catalogue.with_listed(last.item_ids))
    parts = np.where(is_tested & ~is_target, VALIDATION, data.parts)[keep]
    return replace(tested.protocol, data=replace(data, log=log, parts=parts))


def _scores(test: Evaluator, scorer: Scorer) -> np.ndarray:
    return test.scores(scorer, [METRIC]).queries[METRIC].to_numpy()


def _is_clearly_below(own: np.ndarray, bar: np.ndarray, test: Evaluator) -> bool:
    """A user's queries are not independent, so they are summed first."""
    shortfalls = pd.Series(bar - own).groupby(test.held.facts["user"]).sum()
    return len(shortfalls) >= _LEAST_USERS and shortfalls.mean() > _STANDARD_ERRORS * shortfalls.sem()
