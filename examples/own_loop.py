"""Training on the pure functions, with no `train_and_eval`; then three seeds at once."""

import jax
import jax.numpy as jnp
import optax
import pandas as pd

import hgrec_jax as hg

events = hg.datasets.load("demo").to_frame()
(users, user_ids), (items, item_ids) = pd.factorize(events["user"]), pd.factorize(events["item"])
graphs = {
    "interactions": hg.graphs.prepare(hg.graphs.incidence(users, items, (len(user_ids), len(item_ids))))
}
users, items = jnp.array(users), jnp.array(items)
model, optimizer = hg.models.LightGCN(dim=16, layers=2), optax.adam(0.05)


def loss(params, graphs, events):
    scores = model.apply(params, graphs, hg.Queries(users=users[events]))
    return hg.losses.softmax(scores, jax.nn.one_hot(items[events], len(item_ids)))


def train(key, graphs):
    def step(state, key):
        params, optimizer_state = state
        value, gradient = jax.value_and_grad(loss)(params, graphs, jax.random.choice(key, len(users), (256,)))
        updates, optimizer_state = optimizer.update(gradient, optimizer_state)
        return (optax.apply_updates(params, updates), optimizer_state), value

    first, rest = jax.random.split(key)
    params = model.init(first, graphs, hg.Queries(users=users[:1]))
    (params, _), losses = jax.lax.scan(step, (params, optimizer.init(params)), jax.random.split(rest, 100))
    return params, losses


params, losses = jax.jit(train)(jax.random.key(0), graphs)
print(f"loss {losses[0]:.2f} at first, {losses[-1]:.2f} at last")

# The seeds share each sparse product, as more columns of it.
keys = jax.vmap(jax.random.key)(jnp.arange(3))
_, by_seed = jax.jit(jax.vmap(train, in_axes=(0, None)))(keys, graphs)
print("last loss of each seed:", by_seed[:, -1])
