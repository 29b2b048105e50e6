"""DHCNPlus: cosine scores, a bonus for repeats, and a prior for what is on the rise."""

from typing import ClassVar

import jax

from hgrec_jax.batching.batches import Batch
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.fields import Positive, Rate, Size
from hgrec_jax.graphs.build import user_item_graph
from hgrec_jax.graphs.hypergraph import Hypergraph
from hgrec_jax.layers.arrays import cosine_scaled
from hgrec_jax.layers.line_graph import line_graph
from hgrec_jax.layers.modules import dropout
from hgrec_jax.models.contract import Config
from hgrec_jax.models.dhcn import DHCN, LINE_BLOCK, Encoded
from hgrec_jax.models.stock import needs_sessions
from hgrec_jax.models.transforms.priors import WithPriors
from hgrec_jax.models.transforms.repeats import WithRepeats


class DHCNPlus(WithRepeats, WithPriors, DHCN):
    """DHCN with our changes to steps 4 to 6. It has the fields of `WithRepeats` and `WithPriors` too.

    The steps and symbols are those of docs/dhcn.md.

    Attributes:
        cosine: the score is this number times the cosine, and the readout's items have one length.
        dropout: on a session's items in the readout.
        line_block: the line graph is built within blocks of about this many rows.
        last_item: without it, the first version's readout has no `W3`.
    """

    cosine: Positive | None = None
    dropout: Rate = 0.0
    line_block: Size = LINE_BLOCK
    last_item: bool = True

    needs: ClassVar = (needs_sessions,)
    leads_on_sessions: ClassVar = True
    tuned_fields: ClassVar = {
        "variant": "aaai",
        "dim": 96,
        "history": 24,
        "positions": True,
        "cosine": 14.0,
        "dropout": 0.2,
        "repeats": True,
        "trend_prior": 0.5,
    }

    def our_recipe(self, train: Interactions, steps: int = 800) -> Config:
        if self.preset != "tuned":
            return super().our_recipe(train, steps)
        return super().our_recipe(train, steps=500) | {"hide_targets": True}

    def _hypergraph_of(self, train: Interactions) -> Hypergraph:
        """A step that hides its sessions has no use for factors that are multiplied out."""
        return user_item_graph(train).T if self.preset == "tuned" else super()._hypergraph_of(train)

    def _session_items(self, items: jax.Array, weights: jax.Array | None) -> jax.Array:
        return dropout(self, super()._session_items(cosine_scaled(items, self.cosine), weights), self.dropout)

    def _with_last_item(self, last: jax.Array, summary: jax.Array) -> jax.Array:
        return super()._with_last_item(last, summary) if self.last_item else summary

    def _line_links(self, batch: Batch) -> jax.Array:
        return line_graph(batch, self.line_block)

    def _combine(self, from_hypergraph: jax.Array, from_line_graph: jax.Array) -> jax.Array:
        return cosine_scaled(super()._combine(from_hypergraph, from_line_graph), self.cosine)

    def item_vectors(self, encoded: Encoded, items: jax.Array | None = None) -> jax.Array:
        return cosine_scaled(super().item_vectors(encoded, items), self.cosine)
