"""A run's training batches, with their negatives."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hgrec_jax.batching.batches import Batch
from hgrec_jax.batching.negatives import NegativeSampler
from hgrec_jax.batching.samplers import Sampler
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.training.config import Settings


def batches(settings: Settings, train: Interactions, sampler: Sampler, start: int = 0) -> Iterator[Batch]:
    """The run's training batches, pass after pass, from step `start`."""
    avoid_seen = settings.negatives_avoid_seen
    negatives = NegativeSampler(
        train, settings.negatives, avoid_seen=settings.exclude_seen if avoid_seen is None else avoid_seen
    )
    steps = steps_per_pass(settings, sampler)
    for number in itertools.count(start // steps):
        rng = np.random.default_rng([settings.seed, number])
        drawn = (
            replace(batch, negatives=negatives.draw(rng, batch)) for batch in sampler.batches(rng, steps)
        )
        yield from itertools.islice(drawn, max(0, start - number * steps), None)


def steps_per_pass(settings: Settings, sampler: Sampler) -> int:
    return -(-len(sampler) // settings.batch_size)
