"""The log as one table of columns, and its catalogue."""

from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from fitted import interaction_matrix, small_log
from small_models import SMALL

import hgrec_jax as hg
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.splits.digests import data_digest


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class WithPrices(Interactions):
    prices: np.ndarray | None = field(default=None, metadata={"column": True})


def test_a_new_column_follows_its_events_through_filters_splits_and_digests():
    plain = small_log()
    log = WithPrices(**vars(plain), prices=plain.item_ids[plain.items].astype(int))
    noisy = hg.studies.with_noise({"data": hg.split(log), "model": hg.models.Popularity()}, [0.5])
    assert len(noisy["50% noise"]["data"].log.prices) > len(log)
    for changed in (hg.k_core(hg.first_visits(log), 5), hg.sessions(log, "9 days"), hg.split(log).train):
        assert changed.prices.tolist() == changed.item_ids[changed.items].astype(int).tolist()
    without = replace(log, prices=None)
    assert data_digest(hg.split(log)) != data_digest(hg.split(without)) == data_digest(hg.split(plain))


def test_take_keeps_the_numbering_and_select_drops_what_has_no_events():
    log = small_log()
    keep = (log.users > 2) & (log.items > 3)
    expected = interaction_matrix(log)[3:, 4:]
    np.testing.assert_array_equal(log.take(keep).matrix().toarray(), np.pad(expected, ((3, 0), (4, 0))))
    np.testing.assert_array_equal(log.select(keep).matrix().toarray(), expected)


@pytest.mark.parametrize("name", ["Popularity", "ItemKNN", "EASE", "MatrixFactorization"])
@pytest.mark.slow
def test_a_listed_item_with_no_events_stays_in_the_catalogue_and_can_be_recommended(name):
    plain = small_log()
    log = plain.with_catalogue(plain.catalogue.with_listed(np.array(["0 new", "z new"], object)))
    assert log.to_frame().equals(plain.to_frame()) and log.item_counts()[[1, -1]].tolist() == [0, 0]
    config = {"data": hg.split(hg.k_core(log, 2)), "model": SMALL[name], "epochs": 1}
    lists = hg.train_and_eval(config).recommender.recommend(["1"], k=99)
    assert {"0 new", "z new"} <= set(lists["item"])
