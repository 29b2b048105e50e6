"""Hold each trained model's loss terms and gradient on the accelerator against the CPU's.

make check-device
"""

import sys
from typing import Any

import jax
import numpy as np
from measuring import hardware
from speed_tables import TRAINED

import hgrec_jax as hg
from hgrec_jax.batching.batches import placeholder_batch
from hgrec_jax.training.batch_stream import batches
from hgrec_jax.training.config import Settings, resolve
from hgrec_jax.training.objective import loss_terms

TOLERANCE = 1e-3


def terms_and_gradient(settings: Settings, device: jax.Device, *arguments: Any) -> Any:
    def total(params: Any, graphs: Any, batch: Any) -> Any:
        terms = loss_terms(settings.model, settings.losses, params, graphs, batch, jax.random.key(1))
        return sum(settings.loss_weights[name] * value for name, value in terms.items()), terms

    with jax.default_matmul_precision("float32"):
        gradient, terms = jax.jit(jax.grad(total, has_aux=True))(*jax.device_put(arguments, device))
    return jax.device_get((terms, gradient))


def largest_error(found: Any, expected: Any) -> float:
    """Each array's error is relative to its norm. Arrays that are only rounding noise get some room."""
    norms = [np.linalg.norm(leaf) for leaf in jax.tree.leaves(expected)]
    errors = [np.linalg.norm(leaf) for leaf in jax.tree.leaves(jax.tree.map(np.subtract, found, expected))]
    return float(np.max(np.divide(errors, np.add(norms, 1e-4 * max(norms)))))


def errors(name: str, data: hg.Split) -> list[float]:
    settings = resolve({"data": data, "model": getattr(hg.models, name).tuned()})
    model, train, device = settings.model, data.train, jax.devices()[0]
    graphs = model.graphs(train)
    params = jax.jit(model.init)(jax.random.key(0), graphs, placeholder_batch().queries)
    arguments = params, graphs, next(batches(settings, train, model.examples(train)))
    expected = terms_and_gradient(settings, jax.devices("cpu")[0], *arguments)
    found = terms_and_gradient(settings, device, *arguments)
    return list(map(largest_error, found, expected))


def main() -> int:
    if jax.default_backend() == "cpu":
        print("JAX sees no GPU or TPU, so there is nothing to check; see docs/devices.md", file=sys.stderr)
        return 2
    print(f"Device: {hardware()}")
    data, failed = hg.split(hg.datasets.load("demo")), False
    for name in TRAINED:
        loss, gradient = errors(name, data)
        agrees = loss < TOLERANCE and gradient < TOLERANCE
        print(
            f"{name}: loss off by {loss:.1e}, gradient by {gradient:.1e}: {'ok' if agrees else 'FAILED'}",
            flush=True,
        )
        failed |= not agrees
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
