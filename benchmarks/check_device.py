"""Hold each model's training step and lists on the accelerator against the CPU's.

    make check-device                            # every model, and a blend
    python benchmarks/check_device.py SHT Blend  # these alone

Each is trained for an epoch on the accelerator and saved. The file is then opened there, and in a process
that sees only the CPU. Both must give the lists of the model that was trained.
"""

import argparse
import multiprocessing
import sys
import tempfile
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import suppress
from typing import Any, get_args

import jax
import numpy as np
import pandas as pd
from measuring import hardware

import hgrec_jax as hg
from hgrec_jax.training.config import KEYS, resolve
from hgrec_jax.training.objective import Objective

BLEND = "Blend"
NAMES = [*hg.models.__all__, BLEND]
# The first scores on the accelerator. The second scores on the host and knows one next item, so both stay.
MEMBERS = {
    "alike": hg.models.GraphFilter(rank=16),
    "next": hg.models.Transitions(window=1, neighbors=1, history=1),
}
K = 10

STEP_TOLERANCE = 1e-3
SCORE_TOLERANCE = 1e-4  # of a list's largest score. Products in TensorFloat-32 miss it.
# A blend reads its members' ranks and a reason is the largest of several losses, so rounding can flip a few.
MOST_DIFFERING = 0.01


def terms_and_gradient(objective: Objective, device: jax.Device, *arguments: Any) -> Any:
    def total(params: Any, graphs: Any, batch: Any) -> Any:
        terms = objective.terms(params, graphs, batch, jax.random.key(1))
        return sum(objective.weights[name] * value for name, value in terms.items()), terms

    with jax.default_matmul_precision("float32"):
        gradient, terms = jax.jit(jax.grad(total, has_aux=True))(*jax.device_put(arguments, device))
    return jax.device_get((terms, gradient))


def largest_error(found: Any, expected: Any) -> float:
    """Each array's error is relative to its norm. Arrays that are only rounding noise get some room."""
    norms = [np.linalg.norm(leaf) for leaf in jax.tree.leaves(expected)]
    errors = [np.linalg.norm(leaf) for leaf in jax.tree.leaves(jax.tree.map(np.subtract, found, expected))]
    return float(np.max(np.divide(errors, np.add(norms, 1e-4 * max(norms)))))


def step_errors(config: dict[str, Any]) -> dict[str, float]:
    """Of the loss terms and the gradient. A blend, or a model that takes no steps, has neither."""
    if "members" in config or not resolve(config).losses:
        return {}
    objective = Objective(config)
    arguments = jax.jit(objective.init)(jax.random.key(0)), objective.graphs, next(objective.batches())
    expected = terms_and_gradient(objective, jax.devices("cpu")[0], *arguments)
    found = terms_and_gradient(objective, jax.devices()[0], *arguments)
    return dict(zip(("loss", "gradient"), map(largest_error, found, expected), strict=True))


def answers(recommender: Any, k: int) -> dict[str, pd.DataFrame]:
    """The lists for each kind of request."""
    users, items = recommender.users, recommender.items
    numbers = np.arange(len(items))
    shop = recommender.with_items(pd.DataFrame({"item": items, "kind": numbers % 7, "price": numbers % 50}))
    visitors = [items[start : start + 3] for start in range(16)]
    tables = {
        "users": recommender.recommend([*users, "stranger"], k=k, exclude_seen=True),
        "visitors": recommender.recommend(histories=visitors, k=k, exclude_seen=False),
        "allow and deny": recommender.recommend(users, k=k, allow=items[::2], deny=items[::3]),
        "where and most_per": shop.recommend(users, k=k, where="price<=30", most_per={"kind": 3}),
        "because": recommender.recommend(users[:40], k=k, because=True),
    }
    with suppress(hg.HgrecError):  # some models know nothing of which items are alike
        tables["similar items"] = recommender.similar_items(items, k=k)
    return tables


def saved_answers(folder: str, k: int) -> dict[str, pd.DataFrame]:
    return answers(hg.load(folder), k)


def differing_share(found: pd.DataFrame, longer: pd.DataFrame) -> float:
    """The share of the first K places of `longer` that `found` fills otherwise, or adds to.

    Items whose scores tie may change places, also across the end of a list. That is why one table is longer.
    """
    expected = longer[longer["rank"] <= K]
    facts = [name for name in found.columns if name not in ("rank", "score")]
    places = expected[["query", "rank", "score"]].merge(
        found, how="outer", on=["query", "rank"], suffixes=("_of_place", "")
    )
    places = places.merge(longer.drop(columns="rank"), how="left", on=facts, suffixes=("", "_of_item"))
    room = SCORE_TOLERANCE * places["score_of_place"].abs().groupby(places["query"]).transform("max")
    errors = places[["score_of_place", "score_of_item"]].sub(places["score"], axis=0).abs()
    return float(1 - errors.le(room, axis=0).all(axis=1).mean())


def list_differences(config: dict[str, Any], cpu: Executor) -> dict[str, float]:
    """By kind of request, the larger `differing_share` of the trained model and of the saved one."""
    result = hg.train_and_eval(config)
    if "members" in config and not MEMBERS.keys() <= result.weights.keys():
        raise RuntimeError("the blend dropped a member, so its ranker would not be checked")
    recommender = result.recommender
    with tempfile.TemporaryDirectory() as folder:
        recommender.save(folder)
        on_cpu = cpu.submit(saved_answers, folder, 2 * K)
        trained = answers(recommender, K)
        saved = saved_answers(folder, K)
        return {
            request: max(differing_share(found[request], longer) for found in (trained, saved))
            for request, longer in on_cpu.result().items()
        }


def config_of(name: str, data: hg.Split) -> dict[str, Any]:
    if name == BLEND:
        return {"members": {label: {"data": data, "model": model} for label, model in MEMBERS.items()}}
    return {"data": data, "model": getattr(hg.models, name).tuned(), "epochs": 1}


def check(name: str, data: hg.Split, cpu: Executor) -> bool:
    """Print one line, and say whether the accelerator agrees with the CPU."""
    config = config_of(name, data)
    errors = step_errors(config)
    shares = list_differences(config, cpu)
    faults = [part for part, error in errors.items() if not error < STEP_TOLERANCE]
    faults += [request for request, share in shares.items() if not share <= MOST_DIFFERING]
    figures = [f"{part} off by {error:.1e}" for part, error in errors.items()]
    figures.append(f"at most {max(shares.values()):.2%} of a request's places differ")
    verdict = f"FAILED ({', '.join(faults)})" if faults else "ok"
    print(f"{name}: {', '.join(figures)}: {verdict}", flush=True)
    return not faults


def product_error(precision: str) -> float:
    """Of a matrix product at this value of the config key `precision`, against float64."""
    left, right = np.random.default_rng(0).standard_normal((2, 512, 512), np.float32)
    with jax.default_matmul_precision(precision):
        found = jax.numpy.matmul(left, right)
    return largest_error(np.asarray(found), left.astype(np.float64) @ right)


def cpu_process() -> Executor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=_use_only_the_cpu)


def _use_only_the_cpu() -> None:
    jax.config.update("jax_platforms", "cpu")
    assert jax.default_backend() == "cpu", "an import has opened the accelerator already"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=NAMES, metavar="MODEL")
    names = parser.parse_args().names
    for name in set(names) - set(NAMES):
        parser.error(f"no model {name!r}; the models are: {', '.join(NAMES)}")
    if jax.default_backend() == "cpu":
        print("JAX sees no GPU or TPU, so there is nothing to check; see docs/devices.md", file=sys.stderr)
        return 2
    print(f"Device: {hardware()}")
    for precision in get_args(KEYS["precision"]):
        print(f"A matrix product with precision={precision} is off by {product_error(precision):.1e}")
    data = hg.split(hg.datasets.load("demo"))
    with cpu_process() as cpu:
        agreed = [check(name, data, cpu) for name in names]
    return int(not all(agreed))


if __name__ == "__main__":
    sys.exit(main())
