"""HGCLPlus: scaled scores, and steps that take a sample of the nodes."""

from typing import ClassVar

import jax

from hgrec_jax.batching.queries import Queries
from hgrec_jax.fields import Positive, Size
from hgrec_jax.models.hgcl import HGCL, Sides
from hgrec_jax.models.presets.paper import VISITOR_HISTORY
from hgrec_jax.models.stock import needs_relations, needs_users


class HGCLPlus(HGCL):
    """HGCL with our changes to steps 3 to 6.

    The steps and symbols are those of docs/hgcl.md.

    Attributes:
        score_scale: a factor on the scores. The normalised layers are short vectors, so at 1 only the
            embeddings can fit the data, and they memorise it.
        sample: in training, step 3's mean and steps 5 and 6 use at most this many nodes.
        history: how many latest items stand for a query with no user.
    """

    score_scale: Positive = 1.0
    sample: Size | None = None
    history: Size = VISITOR_HISTORY

    needs: ClassVar = (needs_users, needs_relations)
    tuned_fields: ClassVar = {"start_scale": 0.1, "auxiliary_share": 0.45, "score_scale": 10.0, "sample": 512}

    def history_length(self) -> int:
        return self.history

    @property
    def nodes_a_step(self) -> int | None:
        return self.sample

    @property
    def sharpness(self) -> float:
        return self.score_scale

    def query_vectors(self, encoded: Sides, queries: Queries) -> jax.Array:
        return self.score_scale * super().query_vectors(encoded, queries)
