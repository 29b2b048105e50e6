"""Training on graphs that lack each step's targets, as they will lack the test's."""

from hgrec_jax.batching.batches import Batch
from hgrec_jax.batching.samplers import Pairs, Sampler, WithExtras
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.errors import HgrecError
from hgrec_jax.graphs.build import user_item_graph
from hgrec_jax.graphs.product import edges
from hgrec_jax.graphs.weights import hide_columns, hide_edges
from hgrec_jax.models.contract import Graphs
from hgrec_jax.models.transforms.user_item_graphs import (
    ITEMS_BY_SESSIONS,
    user_item_graphs,
    with_changed_edges,
)


def without_targets(graphs: Graphs, batch: Batch) -> Graphs:
    """A batch that is most of a small log hides only its first rows, or no graph would be left."""
    if ITEMS_BY_SESSIONS in graphs:
        # A test session is no hyperedge, so a training step leaves out its own sessions whole.
        sessions = graphs[ITEMS_BY_SESSIONS]
        most = sessions.shape[1] // 2
        return graphs | {ITEMS_BY_SESSIONS: hide_columns(sessions, batch.owners[:most])}
    most = sum(edges(matrix)[0].size for matrix in user_item_graphs(graphs)) // 4
    return with_changed_edges(
        graphs, lambda matrix: hide_edges(matrix, batch.owners[:most], batch.targets[:most])
    )


def graphs_for_hiding(graphs: Graphs, train: Interactions) -> Graphs:
    """A hypergraph whose factors were multiplied out has no sessions to leave out, so it is built again."""
    if isinstance(graphs.get(ITEMS_BY_SESSIONS), list):
        return graphs | {ITEMS_BY_SESSIONS: user_item_graph(train).T}
    if ITEMS_BY_SESSIONS not in graphs and not user_item_graphs(graphs):
        raise HgrecError(
            "hide_targets needs a graph named 'interactions', 'intervals' or 'sessions', and this model has "
            "none; leave it out"
        )
    return graphs


def examples_for_hiding(sampler: Sampler, train: Interactions) -> Sampler:
    """Without its only edge, an item looks like none that is ranked, so such a pair is no example."""
    if isinstance(sampler, WithExtras):
        return WithExtras(examples_for_hiding(sampler.sampler, train), **sampler.draws)
    if type(sampler) is not Pairs or sampler.per_user is not None:
        return sampler
    is_shared = train.matrix().sum(axis=0)[train.items] > 1
    return Pairs(train, among=is_shared) if is_shared.any() else sampler
