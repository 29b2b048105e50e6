"""Three ranking losses on the generated log: ours, optax's, and one written here."""

import jax
import jax.numpy as jnp
import optax

import hgrec_jax as hg


def squared_hinge(scores, labels, *, where):
    positive = (scores * labels).sum(axis=1, keepdims=True)
    pairs = where & (labels == 0)
    return jnp.square(jax.nn.relu(1 - positive + scores)).sum(where=pairs) / jnp.maximum(pairs.sum(), 1)


config = {
    "data": hg.split(hg.datasets.load("demo")),
    "model": hg.models.MatrixFactorization(dim=16),
    "metrics": ["hit@10", "ndcg@10"],
    "epochs": 5,
}
losses = [hg.losses.bpr, optax.losses.ranking_softmax_loss, squared_hinge]
print(hg.compare(hg.studies.sweep(config, "losses.rank", losses), seeds=range(2)))
