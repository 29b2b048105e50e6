"""What is trained: a model's graphs, its batches and its loss. The package's loop and yours both use it."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self

import jax
import numpy as np

from hgrec_jax.batching.batches import Batch, placeholder_batch
from hgrec_jax.batching.negatives import NegativeSampler
from hgrec_jax.batching.samplers import Sampler
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.errors import HgrecError
from hgrec_jax.evaluation.evaluator import Evaluator
from hgrec_jax.fields import check_value
from hgrec_jax.graphs.features import FEATURES
from hgrec_jax.models.contract import Graphs, Variables
from hgrec_jax.models.transforms.hidden_targets import examples_for_hiding, graphs_for_hiding
from hgrec_jax.ranking.new_items import widening
from hgrec_jax.ranking.scorers import ModelScorer
from hgrec_jax.serving.recommender import Recommender
from hgrec_jax.splits.methods import TEST, VALIDATION
from hgrec_jax.training.config import Settings, resolve
from hgrec_jax.training.loss import Loss, Values

Part = Literal["validation", "test"]


class Objective:
    """What a run of `config` trains on, for a loop of your own.

    Attributes:
        graphs, host_graphs: what `terms` takes, and the same before it is spread over a mesh.
        weights: each term's weight, or its schedule.
        steps_per_epoch: the number of batches between two validations of the package's own loop.
    """

    def __init__(self, config: Mapping[str, Any]) -> None:
        settings = resolve(config)
        self._set_up(settings, settings.data.train)

    @classmethod
    def of(cls, settings: Settings, events: Interactions) -> Self:
        """For checked settings, on these events in place of their training part."""
        objective = cls.__new__(cls)
        objective._set_up(settings, events)
        return objective

    def _set_up(self, settings: Settings, events: Interactions) -> None:
        self.settings = settings
        self.weights = dict(settings.loss_weights)
        self.loss = Loss(settings)
        self._events = events
        self._evaluators: dict[Part, Evaluator] = {}
        untrained = ModelScorer.untrained(settings.model, events, settings.devices)
        # An item with no events could only be a negative, and would teach that its features are bad.
        has_new_items = FEATURES in untrained.graphs and not events.item_counts().all()
        self.train = events.without_unused_items() if has_new_items else events
        self._with_params = widening(untrained, events.item_ids, self.train.item_ids)

        self.sampler = _sampler(settings, self.train)
        self._steps_per_pass = -(-len(self.sampler) // settings.batch_size)
        self.steps_per_epoch = settings.steps_per_epoch or self._steps_per_pass

        with settings.devices.on_host():
            graphs = settings.model.graphs(self.train) if has_new_items else untrained.graphs
            self.host_graphs = graphs_for_hiding(graphs, self.train) if settings.hide_targets else graphs
        is_spread = self.host_graphs is untrained.graphs
        self.graphs = (
            untrained.device_graphs if is_spread else settings.devices.spread_graphs(self.host_graphs)
        )

    def __repr__(self) -> str:
        terms = ", ".join(self.weights)
        return f"Objective({self.settings.model!r}; terms {terms}; {self.steps_per_epoch:,} steps an epoch)"

    def init(self, key: jax.Array) -> Variables:
        """Random parameters."""
        return dict(self.settings.model.init(key, self.host_graphs, placeholder_batch().queries))

    def batches(self, start: int = 0) -> Iterator[Batch]:
        """The run's batches from step `start` on, without end. All have the same shapes."""
        settings = self.settings
        avoid_seen = settings.negatives_avoid_seen
        negatives = NegativeSampler(
            self.train,
            settings.negatives,
            avoid_seen=settings.exclude_seen if avoid_seen is None else avoid_seen,
        )
        steps = self._steps_per_pass
        for number in itertools.count(start // steps):
            rng = np.random.default_rng([settings.seed, number])
            batches = self.sampler.batches(rng, steps)
            drawn = (replace(batch, negatives=negatives.draw(rng, batch)) for batch in batches)
            yield from itertools.islice(drawn, max(0, start - number * steps), None)

    def terms(self, params: Variables, graphs: Graphs, batch: Batch, key: jax.Array | None = None) -> Values:
        """Each term's unweighted value, as a pure function. With a key, the model is in training."""
        return self.loss.terms(params, graphs, batch, key).values

    def scorer(self, params: Variables) -> ModelScorer:
        """The model with these parameters, over the whole catalogue."""
        return self._with_params(params)

    def evaluate(self, params: Variables, part: Part = "validation") -> dict[str, float]:
        """The config's metrics for these parameters, under the config's protocol and with no refit."""
        check_value("part", part, Part)
        if part not in self._evaluators:
            number = VALIDATION if part == "validation" else TEST
            self._evaluators[part] = Evaluator(self.settings, number, self._events)
        return self._evaluators[part].evaluate(self._checked(params), self.settings.metrics)

    def recommender(self, params: Variables) -> Recommender:
        """It recommends, saves and serves like that of any run."""
        settings = self.settings
        return Recommender.of(self._checked(params), settings.data.log, self._events, settings.exclude_seen)

    def _checked(self, params: Variables) -> ModelScorer:
        """It has a copy, since a loop's next step may overwrite the parameters in place."""
        if jax.tree.map(np.shape, params) != self._shapes:
            raise HgrecError(
                "these parameters do not have the names and shapes that init gives; pass one model's, with "
                'the "params" level'
            )
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params)):
            raise HgrecError("a parameter is not finite; lower the learning rate, or check the loss")
        return self.scorer(jax.device_put(params, may_alias=False))

    @cached_property
    def _shapes(self) -> Variables:
        return jax.tree.map(np.shape, jax.eval_shape(self.init, jax.random.key(0)))


def _sampler(settings: Settings, train: Interactions) -> Sampler:
    name = type(settings.model).__name__
    sampler = settings.model.examples(train)
    if sampler is None:
        raise HgrecError(f"{name} is fitted in one pass, and has no loss terms")
    if not settings.losses:
        raise HgrecError(f"{name} has examples but its recipe names no losses")
    return examples_for_hiding(sampler, train) if settings.hide_targets else sampler
