"""MHCN (Yu et al., WWW 2021): three hypergraphs of users, made from triangles of friends and purchases."""

from typing import Any, ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from hgrec_jax import losses
from hgrec_jax.batching.batches import Batch
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.relations import relation_matrix
from hgrec_jax.errors import HgrecError
from hgrec_jax.fields import Count
from hgrec_jax.graphs.product import Matrix, prepare, propagate
from hgrec_jax.graphs.weights import normalize
from hgrec_jax.layers.modules import Gate, shuffled
from hgrec_jax.models.baselines.lightgcn import LightGCN
from hgrec_jax.models.contract import Graphs
from hgrec_jax.models.recipes import dot_product_recipe
from hgrec_jax.models.stock import needs_friends, needs_users
from hgrec_jax.models.terms import Term, first_is_positive

CHANNELS = ("social", "joint", "purchase")
_USERS_AT_ONCE = 512


class Encoded(NamedTuple):
    users: jax.Array
    items: jax.Array
    channels: dict[str, Matrix]  # D⁻¹ A


class MHCN(LightGCN):
    """Top-N recommendation with friends (Yu et al., WWW 2021).

    `graphs` has "interactions" `R` and each of `CHANNELS` (users × users), all unnormalised. With the
    symmetric matrix of friends `F`, the paper's ten directed motifs add up to three channels: `F F ⊙ F`,
    `R Rᵀ ⊙ F`, and the rest of `R Rᵀ` where it is over `shared_items`. That one's time and memory grow with
    the square of an item's users.

    1. Each channel, and the user-item graph, starts from its own gate on the users' table.
    2. A channel's layer is `P_c ← D_c⁻¹ A_c P_c`. Attention `att` mixes them by the softmax of `a · p_c`.
    3. `P_r ← R̂ Q` and `Q ← R̂ᵀ (att(P_c) + P_r / 2)`, where `R̂` has the given `normalization`.
    4. A user is `att` of the channels' means over layers, plus that of `P_r`. An item is the mean of `Q`.
    5. The term "information" gates the users again, and takes `z = D_c⁻¹ A_c p`. BPR asks `p · z` and
       `mean(z) · z` to be higher than with `z` shuffled.
    """

    layers: Count = 2
    shared_items: Count = 5
    normalization: Literal["row", "symmetric"] = "row"

    requires: ClassVar = frozenset({"users"})
    needs: ClassVar = (needs_users, needs_friends)
    tuned_fields: ClassVar = {"normalization": "symmetric"}
    ablations: ClassVar = {"no mutual information": {"loss_weights.information": 0}}

    def recipe(self, train: Interactions) -> dict[str, Any]:
        _friends(train)
        return dot_product_recipe(
            train,
            learning_rate=0.04,
            losses={"information": losses.bpr, "l2": losses.squared_norm},
            loss_weights={"information": 0.1, "l2": 0.008},
            hide_targets=self.preset == "tuned",
        )

    def seconds_to_start(self, train: Interactions, n_queries: int) -> float:
        pairs_of_users = np.square(train.item_counts(), dtype=float).sum()
        return super().seconds_to_start(train, n_queries) + 3e-8 * pairs_of_users

    def graphs(self, train: Interactions) -> Graphs:
        """Each entry counts the triangles that hold two users. Their direction does not change the sums."""
        friends, held = _friends(train), train.matrix().astype(np.float32)
        joint, purchase, holders = [], [], held.T.tocsr()
        for start in range(0, train.n_users, _USERS_AT_ONCE):
            rows = slice(start, start + _USERS_AT_ONCE)
            shared = held[rows] @ holders
            joint.append(shared * friends[rows])
            strangers = shared - joint[-1]
            purchase.append(strangers * (strangers > self.shared_items))
        matrices = (friends @ friends) * friends, *map(scipy.sparse.vstack, (joint, purchase))
        return super().graphs(train) | dict(zip(CHANNELS, map(prepare, matrices), strict=True))

    def setup(self) -> None:
        self.gates = {name: Gate() for name in (*CHANNELS, "interactions")}
        self.information_gates = {name: Gate() for name in CHANNELS}
        # The paper's `aᵀ W`, which is one vector.
        self.attention = self.param("attention", nn.initializers.normal(0.05), (self.dim,))

    def _attended(self, by_channel: dict[str, Any]) -> jax.Array:
        weights = nn.softmax(jnp.stack([users @ self.attention for users in by_channel.values()]), axis=0)
        return jnp.asarray(sum(map(jnp.multiply, weights[..., None], by_channel.values())))

    def encode(self, graphs: Graphs) -> Any:
        held = graphs["interactions"]
        to_users, to_items = (normalize(matrix, self.normalization) for matrix in (held, held.T))
        channels = {name: normalize(graphs[name], "row") for name in CHANNELS}
        ids, items = self.embeddings(graphs)
        layers = [(self.gates["interactions"](ids), items)]
        by_channel = [{name: self.gates[name](ids) for name in CHANNELS}]
        for _ in range(self.layers):
            (users, items), own = layers[-1], by_channel[-1]
            layers.append((propagate(to_users, items), propagate(to_items, self._attended(own) + users / 2)))
            by_channel.append({name: propagate(channels[name], own[name]) for name in CHANNELS})
        users, items = self.layer_means(graphs, layers)
        means = {name: sum(own[name] for own in by_channel) / len(by_channel) for name in CHANNELS}
        return Encoded(self._attended(means) + users, items, channels)

    def terms(self, encoded: Any, batch: Batch) -> dict[str, Term]:
        """The neighbours' mean should agree with its user, and with the mean of all, more than by chance."""
        pairs = []
        for name, channel in encoded.channels.items():
            users = self.information_gates[name](encoded.users)
            neighbors = propagate(channel, users)
            others, _ = shuffled(self, neighbors, jnp.ones(len(users), bool))
            for anchor in (users, neighbors.mean(axis=0)):
                pairs.append(jnp.stack([(anchor * view).sum(axis=1) for view in (neighbors, others)], axis=1))
        return super().terms(encoded, batch) | {"information": first_is_positive(jnp.concatenate(pairs))}


def _friends(train: Interactions) -> scipy.sparse.csr_array:
    if (friends := relation_matrix(train, "friends")) is None:
        raise HgrecError(
            "MHCN needs friends that match the log's users; add them with --friends or hg.with_relations, "
            "or use LightGCN"
        )
    return friends.astype(np.float32)
