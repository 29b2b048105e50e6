"""The value of each loss term, from a model's variables and a batch."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp

from hgrec_jax.batching.batches import Batch, placeholder_batch
from hgrec_jax.errors import HgrecError
from hgrec_jax.fields import accepts
from hgrec_jax.graphs.features import FEATURES
from hgrec_jax.layers.item_encoder import hide_items
from hgrec_jax.losses import masked_mean
from hgrec_jax.models.contract import Graphs, Model
from hgrec_jax.models.terms import Term
from hgrec_jax.training.batch_stream import batches
from hgrec_jax.training.config import Settings, resolve

Values = dict[str, jax.Array]


class Objective:
    """What a run of `config` would train on, for a loop of your own. See docs/own-model.md.

    Attributes:
        weights: each term's weight, or its schedule.
    """

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._settings = settings = resolve(config)
        self._train, self.weights = settings.data.train, dict(settings.loss_weights)
        if (sampler := settings.model.examples(self._train)) is None:
            raise HgrecError(f"{type(settings.model).__name__} is fitted in one pass, and has no loss terms")
        self._sampler, self._named = sampler, named_terms(settings)

    @cached_property
    def graphs(self) -> Graphs:
        return jax.device_put(self._settings.model.graphs(self._train))

    def init(self, key: jax.Array) -> Any:
        """Random parameters."""
        return self._settings.model.init(key, self.graphs, placeholder_batch().queries)

    def batches(self) -> Iterator[Batch]:
        """The run's batches with their negatives and extras, without end. All have the same shapes."""
        return batches(self._settings, self._train, self._sampler)

    def terms(self, params: Any, graphs: Graphs, batch: Batch, key: jax.Array | None = None) -> Values:
        """Each term's unweighted value, as a pure function. With a key, the model is in training."""
        settings = self._settings
        return terms_and_state(
            settings.model, settings.losses, params, graphs, batch, key, settings.id_dropout, self._named
        )[0]


def named_terms(settings: Settings) -> set[str]:
    """Those that the model's fields switch off are among them."""
    return {*settings.model.recipe(settings.data.train).get("losses", {}), *settings.losses}


def loss_terms(*arguments: Any) -> Values:
    """`terms_and_state`, without the state."""
    return terms_and_state(*arguments)[0]


def terms_and_state(
    model: Model,
    losses: Mapping[str, Any],
    variables: Any,
    graphs: Graphs,
    batch: Batch,
    key: jax.Array | None = None,
    id_dropout: float = 0.0,
    named: Collection[str] | None = None,
) -> tuple[Values, dict[str, Any]]:
    """The unweighted value of each term in `losses`, and the variables outside "params" as they end up.

    Args:
        named: the only terms that the model may return.
    """
    if key is not None and FEATURES in graphs:
        graphs, batch = hide_items(jax.random.fold_in(key, 1), graphs, batch, id_dropout)

    def values(model: Model) -> Values:
        in_step = model.training_graphs(graphs, batch)
        terms = model.terms(encoded := model.encode(in_step), batch)
        for name in () if named is None else terms.keys() - named:
            raise HgrecError(
                f"{type(model).__name__}.terms returns {name!r}, which its recipe does not name; "
                'add it to the recipe\'s "losses", with a loss or with None'
            )
        found = {}
        for name, loss in losses.items():
            if isinstance(loss, tuple):
                terms[name], loss = _own_term(name, loss[0], model, encoded, batch, in_step), loss[1]
            if name not in terms:
                raise HgrecError(f"{type(model).__name__}.terms returns no {name!r}, which its recipe names")
            found[name] = _apply_loss(name, loss, terms[name])
        return found

    state = {name: collection for name, collection in variables.items() if name != "params"}
    found, changed = model.apply(variables, method=values, rngs=random_streams(key), mutable=list(state))
    # A collection that `sow` writes to grows with each call, and is no state.
    kept = {
        name: new
        for name, new in changed.items()
        if len(jax.tree.leaves(new)) == len(jax.tree.leaves(state[name]))
    }
    return found, state | kept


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
