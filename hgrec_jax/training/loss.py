"""The value of each loss term, and their weighted sum, from a model's variables and a batch."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from hgrec_jax.batching.batches import Batch
from hgrec_jax.errors import HgrecError
from hgrec_jax.fields import accepts
from hgrec_jax.graphs.features import FEATURES
from hgrec_jax.losses import masked_mean
from hgrec_jax.models.contract import Graphs, Model, Variables
from hgrec_jax.models.terms import Term
from hgrec_jax.models.transforms.hidden_targets import without_targets
from hgrec_jax.models.transforms.item_features import hide_items
from hgrec_jax.training.config import Settings

Values = dict[str, jax.Array]  # by term
Weights = Mapping[str, float | jax.Array]


class Evaluated(NamedTuple):
    """Each term's unweighted value, and the variables outside "params" as the step leaves them."""

    values: Values
    state: Variables


class Loss:
    """The pure part of an `Objective`. It holds no graphs, so a compiled step that is kept holds none."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # Those that the model's fields switch off are among them.
        self._named = {*settings.model.recipe(settings.data.train).get("losses", {}), *settings.losses}

    def weights_at(self, step: jax.Array | None) -> Weights:
        """Terms of weight 0 are left out, and so never computed."""
        weights = self._settings.loss_weights
        return {name: w(step) if callable(w) else w for name, w in weights.items() if w}

    def total(
        self, variables: Variables, graphs: Graphs, batch: Batch, key: jax.Array, weights: Weights
    ) -> tuple[jax.Array, Evaluated]:
        found = self.terms(variables, graphs, batch, key, weights.keys())
        return jnp.asarray(sum(weights[name] * value for name, value in found.values.items())), found

    def terms(
        self,
        variables: Variables,
        graphs: Graphs,
        batch: Batch,
        key: jax.Array | None = None,
        names: Collection[str] | None = None,
    ) -> Evaluated:
        """With a key, the model is in training. No `names` means all the terms."""
        settings = self._settings
        if key is not None and FEATURES in graphs:
            graphs, batch = hide_items(jax.random.fold_in(key, 1), graphs, batch, settings.id_dropout)
        if settings.hide_targets:
            graphs = without_targets(graphs, batch)
        losses = {name: loss for name, loss in settings.losses.items() if names is None or name in names}
        state = {name: collection for name, collection in variables.items() if name != "params"}
        values, changed = settings.model.apply(
            variables,
            method=lambda model: self._values(model, losses, graphs, batch),
            rngs=random_streams(key),
            mutable=list(state),
        )
        # A collection that `sow` writes to grows with each call, and is no state.
        kept = {
            name: new
            for name, new in changed.items()
            if len(jax.tree.leaves(new)) == len(jax.tree.leaves(state[name]))
        }
        return Evaluated(values, state | kept)

    def _values(self, model: Model, losses: Mapping[str, Any], graphs: Graphs, batch: Batch) -> Values:
        graphs = model.training_graphs(graphs, batch)
        encoded = model.encode(graphs)
        terms = model.terms(encoded, batch)
        if unnamed := sorted(terms.keys() - self._named):
            raise HgrecError(
                f"{type(model).__name__}.terms returns {unnamed[0]!r}, which its recipe does not name; "
                'add it to the recipe\'s "losses", with a loss or with None'
            )
        values = {}
        for name, loss in losses.items():
            if isinstance(loss, tuple):
                arrays, loss = loss
                terms[name] = _own_term(name, arrays, model, encoded, batch, graphs)
            if name not in terms:
                raise HgrecError(f"{type(model).__name__}.terms returns no {name!r}, which its recipe names")
            values[name] = _apply_loss(name, loss, terms[name])
        return values


def trainable(variables: Variables) -> Variables:
    """The optimizer never sees Flax's other collections."""
    return {"params": variables.get("params", {})}


def random_streams(key: jax.Array | None) -> dict[str, jax.Array]:
    """Flax draws from "params" for any stream that it was not given. "dropout" says that this is training."""
    if key is None:
        return {"params": jax.random.key(0)}
    return {"dropout": key, "params": jax.random.fold_in(key, 2)}


def _own_term(
    name: str, arrays: Callable[..., Any], model: Model, encoded: Any, batch: Batch, graphs: Graphs
) -> Term:
    term = arrays(model, encoded, batch, **({"graphs": graphs} if _has_parameter(arrays, "graphs") else {}))
    if not isinstance(term, Term | tuple):
        raise HgrecError(
            f"the arrays of {name!r} must be a tuple or an extend.Term, not {type(term).__name__}"
        )
    return term if isinstance(term, Term) else Term(*term)


def _apply_loss(name: str, loss: Callable[..., Any], term: Term) -> jax.Array:
    """A loss with a value for each row or element, as many of optax's have, is averaged over the mask."""
    takes_mask = accepts(loss, len(term.arrays), where=None)
    if not takes_mask and not accepts(loss, len(term.arrays)):
        raise HgrecError(f"the loss for {name!r} must take {len(term.arrays)} arrays and a where= argument")
    if term.weights is not None and _has_parameter(loss, "weights"):
        loss, term = partial(loss, weights=term.weights), Term(*term.arrays, where=term.where)
    value = jnp.asarray(loss(*term.arrays, where=term.where) if takes_mask else loss(*term.arrays))
    if term.weights is not None and value.ndim == 0:
        raise HgrecError(f"the log has weights, so the loss for {name!r} needs a weights= argument")
    if term.where is None:
        return jnp.average(value, weights=term.weights)
    if value.ndim == 0 and takes_mask:
        return value
    if value.shape == term.where.shape:
        return masked_mean(value, term.where, term.weights)
    if not takes_mask:
        raise HgrecError(
            f"the loss for {name!r} would count padding; give it a where= argument and apply that mask"
        )
    # Rows of padding are opened up, since a softmax over nothing has a NaN gradient, and left out afterwards.
    rows = term.where.any(axis=-1)
    row_weights = None if term.weights is None else term.weights[..., 0]
    return masked_mean(loss(*term.arrays, where=term.where | ~rows[..., None]), rows, row_weights)


def _has_parameter(function: Callable[..., Any], name: str) -> bool:
    """By name, since a function that takes any keyword may well ignore this one."""
    return name in inspect.signature(function).parameters
