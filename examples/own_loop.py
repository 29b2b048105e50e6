"""SHTPlus in a loop of one's own, with no `train_and_eval`; then three seeds at once."""

from itertools import islice

import jax
import numpy as np
import optax

import hgrec_jax as hg
from hgrec_jax.extend import Objective

model = hg.models.SHTPlus.tuned(dim=16, hyperedges=8, layers=1, local_layers=1)
objective = Objective({"data": hg.split(hg.datasets.load("demo")), "model": model, "batch_size": 256})
optimizer = optax.adam(0.03)
batches = jax.tree.map(lambda *leaves: np.stack(leaves), *islice(objective.batches(), 100))


def loss(params, graphs, batch, key):
    terms = objective.terms(params, graphs, batch, key)
    return sum(objective.weights[name] * value for name, value in terms.items())


def train(key, graphs, batches):
    def step(state, drawn):
        params, optimizer_state = state
        value, gradient = jax.value_and_grad(loss)(params, graphs, *drawn)
        updates, optimizer_state = optimizer.update(gradient, optimizer_state)
        return (optax.apply_updates(params, updates), optimizer_state), value

    first, rest = jax.random.split(key)
    params = objective.init(first)
    (params, _), losses = jax.lax.scan(
        step, (params, optimizer.init(params)), (batches, jax.random.split(rest, 100))
    )
    return params, losses


params, losses = jax.jit(train)(jax.random.key(0), objective.graphs, batches)
print(f"loss {losses[0]:.2f} at first, {losses[-1]:.2f} at last")
print("validation:", objective.evaluate(params))
print(objective.recommender(params).recommend(["u1"], k=3))

# The seeds share each sparse product, as more columns of it.
keys = jax.vmap(jax.random.key)(np.arange(3))
_, by_seed = jax.jit(jax.vmap(train, in_axes=(0, None, None)))(keys, objective.graphs, batches)
print("last loss of each seed:", by_seed[:, -1])
