"""A blend's config: its members, and the one protocol that they share."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from hgrec_jax.errors import HgrecError, check_names
from hgrec_jax.evaluation.metrics import is_accuracy, parse_metric
from hgrec_jax.ranking.blend import NOMINEES
from hgrec_jax.ranking.signals import OF_HISTORIES, OF_ITEMS
from hgrec_jax.splits.digests import data_digest
from hgrec_jax.splits.methods import Split
from hgrec_jax.splits.protocol import Protocol
from hgrec_jax.training.config import KEYS, RunSettings, Settings, check_values, resolve


@dataclass(frozen=True, kw_only=True, eq=False)
class BlendSettings(RunSettings):
    """A blend's `select` chooses its members, and a member's own chooses its epoch."""

    members: dict[str, Settings]

    @property
    def trainings(self) -> Mapping[str, Settings]:
        return self.members


BLEND_ROW = "(blend)"  # of a leaderboard
BLEND_KEYS = [field.name for field in fields(BlendSettings) if field.name != "members"]


def resolve_run(config: Mapping[str, Any]) -> RunSettings:
    """`resolve`, for the config of a model or of a blend."""
    return resolve_blend(config) if isinstance(config, Mapping) and "members" in config else resolve(config)


def resolve_blend(config: Mapping[str, Any]) -> BlendSettings:
    """What the blend's config states holds for every member. What it leaves out comes from theirs."""
    own = dict(config)
    configs = own.pop("members")
    _check_members(configs)
    if of_a_model := sorted(own.keys() & KEYS.keys() - set(BLEND_KEYS)):
        raise HgrecError(f"{of_a_model[0]} belongs to one model, not to a blend; set it in a member's config")
    check_names("key of a blend:", own, BLEND_KEYS)
    check_values(own)
    shared = {key: value for key, value in own.items() if key not in ("select", "baselines")}
    members = resolve_each({name: {**member, **shared} for name, member in configs.items()})
    data = next(iter(members.values())).data
    if len({data_digest(split) for split in {member.data for member in members.values()}}) > 1:
        raise HgrecError("the members differ in data; give every member the same split")

    def stated(key: str) -> list[Any]:
        """What the blend states, or else its members, or else the data set."""
        for sources in ([own], configs.values(), [data.protocol]):
            if values := [source[key] for source in sources if key in source]:
                break
        return values

    protocol: dict[str, Any] = {
        "refit": True,
        "exclude_seen": all(member.exclude_seen for member in members.values()),
    }
    for key in ("refit", "exclude_seen", "eval_negatives", "mesh"):
        if len(values := set(stated(key))) > 1:
            raise HgrecError(f"the members differ in {key}; give the blend one value for all")
        if values:
            protocol[key] = values.pop()
    protocol |= {"data": data, "metrics": next(iter(stated("metrics")), Protocol.metrics)}
    select = str(next(filter(None, stated("select")), Protocol.select))
    if not is_measurable(select):
        raise HgrecError(
            f"a blend finds targets among each member's best {NOMINEES}, so select cannot be {select}; "
            "use one such as 'ndcg@10'"
        )
    members = {name: replace(member, **protocol) for name, member in members.items()}
    baselines = {name: model for given in stated("baselines") for name, model in given.items()}
    seed = next(iter(stated("seed")), 0)
    return BlendSettings(**protocol, members=members, select=select, baselines=baselines, seed=seed)


def is_measurable(metric: Any) -> bool:
    """Whether the ranker's candidates are enough to work it out."""
    return is_accuracy(metric) and parse_metric(metric)[1] <= NOMINEES


def _check_members(configs: Any) -> None:
    is_dict = isinstance(configs, Mapping) and all(isinstance(config, Mapping) for config in configs.values())
    if not is_dict or not configs or not all(isinstance(name, str) for name in configs):
        raise HgrecError("a blend takes a dict of configs by name, such as {'a': config, 'b': config}")
    for name, config in configs.items():
        if "members" in config:
            raise HgrecError(f"the member {name!r} is itself a blend; list its members in its place")
        if name in (OF_ITEMS, *OF_HISTORIES, BLEND_ROW):
            raise HgrecError(f"a blend uses the name {name!r} itself; rename that member")


def resolve_each(configs: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Every config is checked before any runs, and a data function is called once."""
    settings: dict[str, RunSettings] = {}
    loaded: dict[int, Split] = {}
    for label, config in configs.items():
        source = id(config["data"]) if isinstance(config, Mapping) and "data" in config else 0
        try:
            settings[label] = resolve_run({**config, "data": loaded[source]} if source in loaded else config)
        except HgrecError as error:
            raise type(error)(f"{label}: {error}") from error
        if source:
            loaded[source] = settings[label].data
    return settings
