"""The state of one training, and the compiled step that moves it on."""

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hgrec_jax.batching.batches import Batch, placeholder_batch
from hgrec_jax.compiling import jit_for_few_runs, lowered_once, options_for_few_runs
from hgrec_jax.devices import sizes, unpadded
from hgrec_jax.errors import HgrecError
from hgrec_jax.models.contract import Graphs, Model, Variables
from hgrec_jax.training import limits
from hgrec_jax.training.checkpoint import Checkpoint, Progress
from hgrec_jax.training.objective import Objective
from hgrec_jax.training.step import State, Step, gradient_shares, several_steps


class Trainer:
    """The state of one training of an objective. Its programs compile in other threads.

    Args:
        warm_started: from the model's random parameters to those that training starts with.
    """

    def __init__(
        self, objective: Objective, warm_started: Callable[[Variables], Variables] = lambda params: params
    ) -> None:
        self.objective = objective
        settings = objective.settings
        self._devices = devices = settings.devices
        compiler = ThreadPoolExecutor(2)
        seed = np.uint32(settings.seed)
        graphs = objective.host_graphs
        optimizer = settings.make_optimizer(objective.steps_per_epoch)

        self._shapes, _ = _first_params.eval_shape(settings.model, seed, graphs)
        limits.check_sizes(settings, objective.train, len(objective.sampler), self._shapes)
        options = options_for_few_runs(self._shapes)
        with devices.on_host():
            init = compiler.submit(_first_params.lower(settings.model, seed, graphs).compile, options)

        def first_state(params: Variables, key: jax.Array) -> State:
            return devices.as_tables(State.first(settings, optimizer, params, key))

        def start() -> State:
            with devices.on_host():
                params, key = init.result()(seed, graphs)
                params = warm_started(params)
            arguments = devices.spread_tables((params, key))
            return lowered_once(jax.jit(first_state, compiler_options=options), *arguments)[0](*arguments)

        self._go_to(0)
        # On a mesh, the step's program depends on where the state lies.
        state = start() if devices.mesh else jax.eval_shape(first_state, self._shapes, np.zeros(2, np.uint32))
        step = Step(settings, objective.loss, optimizer, self._shapes)
        self._shares = gradient_shares(step)
        self._steps, lowered = lowered_once(several_steps(step), state, objective.graphs, *self._next_call)
        self._compiled = compiler.submit(lowered.compile)
        compiler.shutdown(wait=False)
        self.state = state if devices.mesh else start()

    def is_compiling(self) -> bool:
        """Whether there is time for other work. The processes of a mesh must all do the same, and wait."""
        return self._devices.mesh is None and not self._compiled.done()

    def check_memory(self) -> None:
        limits.check_step(self._compiled.result())

    def resume(self, checkpoint: Checkpoint) -> Progress:
        with self._devices.on_host():
            progress, state = checkpoint.resume(self.state)
        if state is not self.state:
            self.state = self._devices.spread_tables(state)
        if progress.history:
            self._go_to(len(progress.history))
        return progress

    def _go_to(self, epochs_done: int) -> None:
        steps = self.objective.steps_per_epoch
        self._calls = _in_calls(self.objective.batches(epochs_done * steps), steps)
        self._next_call = next(self._calls)

    def params(self) -> Variables:
        return unpadded(self._devices.to_host(self.state.params), self._shapes)

    def gradient_shares(self) -> dict[str, float]:
        """On the batch that comes next."""
        batch = jax.tree.map(lambda leaf: leaf[0], self._next_call[0])
        return self._shares(self.state, self.objective.graphs, batch)

    def train_epoch(self, epoch: int, on_steps: Callable[[int], None]) -> dict[str, float]:
        """The mean of each loss term."""
        values: list[dict[str, jax.Array]] = []
        done = 0
        while done < self.objective.steps_per_epoch:
            stacked, count = self._next_call
            self.state, latest = self._steps(self.state, self.objective.graphs, stacked, count)
            self._next_call = next(self._calls)  # while the device is busy
            if values:
                _check_finite(values[-1], epoch)
            values.append(latest)
            done += count
            on_steps(count)
        _check_finite(values[-1], epoch)
        if not _all_finite(self.state.params):
            raise Diverged(
                f"the gradient of {' or '.join(values[-1])} is not finite in epoch {epoch}; {_ADVICE}"
            )
        totals = {name: np.sum([group[name] for group in values]) for name in values[0]}
        return {f"loss/{name}": float(total) / done for name, total in totals.items()}


@partial(jax.jit, static_argnums=0)
@jax.default_matmul_precision("float32")
def _first_params(model: Model, seed: jax.Array, graphs: Graphs) -> tuple[Any, jax.Array]:
    """Random parameters, and the key that training goes on with."""
    for_params, for_training = jax.random.split(jax.random.key(seed))
    return model.init(for_params, graphs, placeholder_batch().queries), jax.random.key_data(for_training)


def _in_calls(stream: Iterator[Batch], steps_per_epoch: int) -> Iterator[tuple[Batch, int]]:
    """Each call's stacked batches, padded to one shape, and how many are real. None spans two epochs."""
    first = next(stream)
    most = sizes()
    batch_bytes = sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(first))
    size = max(1, min(most.steps, most.batch_bytes // batch_bytes))
    stream = itertools.chain([first], stream)
    for done in itertools.cycle(range(0, steps_per_epoch, size)):
        group = list(itertools.islice(stream, min(size, steps_per_epoch - done)))
        padding = group[-1:] * (size - len(group))
        yield jax.tree.map(lambda *leaves: np.stack(leaves), *group, *padding), len(group)


class Diverged(HgrecError):
    """A loss or a gradient is not finite, so there is nothing to resume."""


_ADVICE = "lower learning_rate, or check the loss function"


@jit_for_few_runs
def _all_finite(params: Any) -> jax.Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(params)]).all()


def _check_finite(values: dict[str, jax.Array], epoch: int) -> None:
    # Only the first bad step says which term is at fault: after it they all are.
    bad = ~np.isfinite(np.array(list(values.values())))
    if bad.any():
        names = [
            repr(name)
            for name, is_bad in zip(values, bad[:, bad.any(axis=0).argmax()], strict=True)
            if is_bad
        ]
        raise Diverged(f"loss term {' and '.join(names)} is not finite in epoch {epoch}; {_ADVICE}")
