"""How a log is to be read: what its reader is told, and what a model remembers of its own log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any

from pydantic import Field

from hgrec_jax.errors import HgrecError
from hgrec_jax.fields import Count, Weight, check_value
from hgrec_jax.reading.columns import Column

ROLES = (
    *("user", "item", "time", "clock", "session", "basket", "order"),
    *("event", "rating", "weight", "quantity", "status", "returned"),
)
_Rating = Annotated[float, Field(allow_inf_nan=False), "a number"]


@dataclass(frozen=True, kw_only=True)
class LogOptions:
    """The arguments of `read_interactions` that name no column. None is what the caller left out."""

    time_format: str | None = None
    encoding: str | None = None
    header_line: int | None = None
    keep_events: Sequence[str] | None = None
    event_weights: Mapping[str, float] | None = None
    min_rating: float | None = None
    dislike_events: Sequence[str] | None = None
    keep_dislikes: bool | None = None
    skip_broken: bool | None = None
    as_written: bool | None = None

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> "LogOptions":
        """From those of `values` that are its own, as plain data that a saved model can hold."""
        own = {name: values[name] for name in OPTIONS if values.get(name) is not None}
        check_value("header_line", own.get("header_line"), Count | None)
        for name in own.keys() & {"keep_events", "dislike_events"}:
            kinds = [own[name]] if isinstance(own[name], str | int) else own[name]
            own[name] = [str(kind) for kind in kinds]
        if "min_rating" in own:
            check_value("min_rating", own["min_rating"], _Rating)
            own["min_rating"] = float(own["min_rating"])
        if "event_weights" in own:
            check_value("event_weights", own["event_weights"], Mapping[str, Weight])
            own["event_weights"] = {str(kind): float(weight) for kind, weight in own["event_weights"].items()}
        if own.get("keep_dislikes") and own.keys() & {"min_rating", "dislike_events"}:
            raise HgrecError(
                "--keep-dislikes counts every row, so it cannot go with --min-rating or --dislike-events; "
                "leave one out"
            )
        return cls(**own)

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def over(self, earlier: "LogOptions") -> "LogOptions":
        """These options, and the earlier ones that they neither replace nor contradict."""
        if self.keep_dislikes:
            earlier = replace(earlier, min_rating=None, dislike_events=None)
        if self.min_rating is not None or self.dislike_events is not None:
            earlier = replace(earlier, keep_dislikes=None)
        return replace(earlier, **self.given())


OPTIONS = tuple(field.name for field in fields(LogOptions))


@dataclass(frozen=True, kw_only=True)
class Remembered:
    """What reading a log settled, so that a later file is read in the same way. It is a log's `read_as`.

    Attributes:
        columns: by role, the name of the column that was named or found, or its position if it had none.
        day_first: whether a date such as 03/04/2026 starts with the day.
        event_types: the commonest values of the event column.
        rating_bar: the least rating that is no dislike, where the ratings' scale set it.
        like_ratings: a column that is not used, and may hold ratings.
    """

    options: LogOptions = LogOptions()
    columns: Mapping[str, Column] | None = None
    day_first: bool | None = None
    event_types: Sequence[str] = ()
    rating_bar: float | None = None
    like_ratings: Column | None = None

    @classmethod
    def of(cls, read_as: Mapping[str, Any] | None) -> "Remembered":
        read_as = read_as or {}
        own = {field.name: read_as[field.name] for field in fields(cls) if field.name in read_as}
        own["options"] = LogOptions.checked(own.get("options", {}))
        return cls(**own)

    def plain(self) -> dict[str, Any]:
        return vars(self) | {"options": self.options.given()}
