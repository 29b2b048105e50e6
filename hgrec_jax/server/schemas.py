"""What a request may hold, with its limits, and what it gets back. The OpenAPI page is made from these."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
)

from hgrec_jax.errors import printable
from hgrec_jax.ranking.rank import USUAL_K
from hgrec_jax.reading.ids import names_nothing

MOST_BODY_BYTES, MOST_WAITING = 2**20, 256
_MOST_HISTORY, _MOST_LISTED, _MOST_RULES = 1000, 10_000, 20
_MOST_OFFSET, _MOST_QUERIES, _MOST_EVENTS, _LONGEST_NEW_ID = 900, 1000, 10_000, 200

LISTS = ("allow", "deny", "where", "most_per", "columns")  # the keys that an address may repeat

_Text = Annotated[str, Field(max_length=1000)]
_Id = Annotated[
    _Text,
    BeforeValidator(lambda id_: str(id_) if type(id_) is int else id_, json_schema_input_type=_Text | int),
]


class _ForAList(BaseModel):
    model_config = ConfigDict(extra="forbid")

    k: int = Field(10, ge=1, le=USUAL_K, description="The length of the list.")
    offset: int = Field(0, ge=0, le=_MOST_OFFSET, description="The places to skip, for a later page.")
    allow: list[_Id] | None = Field(None, max_length=_MOST_LISTED, description="Only these items.")
    deny: list[_Id] = Field([], max_length=_MOST_LISTED, description="None of these items.")
    group: _Id | None = Field(
        None, min_length=1, description="Whose allow and deny lists apply, such as a store's."
    )
    where: list[_Text] = Field([], max_length=_MOST_RULES, description="Such as brand=Acme or price<=20.")
    most_per: list[_Text] = Field([], max_length=_MOST_RULES, description="Such as category=2.")
    columns: list[_Text] = Field([], max_length=_MOST_RULES, description="Columns of the item table to add.")


class _ForSomeone(_ForAList):
    exclude_seen: bool | None = Field(None, description="The default is the training run's.")
    because: bool = Field(False, description="Add the history item that adds most to each score.")


class ForUser(_ForSomeone):
    user: _Id


class _Query(BaseModel):
    model_config = ConfigDict(extra="forbid")

    history: list[_Id] = Field([], max_length=_MOST_HISTORY, description="Item ids, oldest first.")
    user: _Id | None = Field(None, description="With a user, the history holds their newer events.")


class ForHistory(_Query, _ForSomeone):
    pass


class ForMany(_ForSomeone):
    queries: list[_Query] = Field(max_length=_MOST_QUERIES)

    def each(self) -> list[ForHistory]:
        shared = {name: value for name, value in self if name != "queries"}
        return [ForHistory.model_construct(**shared, **dict(query)) for query in self.queries]


class ForItem(_ForAList):
    item: _Id


class ForCart(_ForAList):
    item: list[_Id] = Field(min_length=1, max_length=_MOST_HISTORY, description="Repeat it for a cart.")


class Event(BaseModel):
    model_config = ConfigDict(extra="forbid")

    user: _Id
    item: _Id
    time: datetime | None = Field(None, description="With no offset it is UTC. The default is now.")

    @field_validator("user", "item")
    @classmethod
    def _is_an_id(cls, text: str, info: ValidationInfo) -> str:
        id_ = text.strip()  # as in a file
        if not id_ or names_nothing(id_, str(info.field_name)):
            raise ValueError(
                f"{id_!r} stands for a missing id; give a real one, such as a visitor's session id"
            )
        if len(id_) > _LONGEST_NEW_ID or printable(id_) != id_:
            raise ValueError(f"an id has at most {_LONGEST_NEW_ID} characters, and no control character")
        return id_


class Events(BaseModel):
    model_config = ConfigDict(extra="forbid")

    events: list[Event] = Field(max_length=_MOST_EVENTS)


class Taken(BaseModel):
    accepted: int = Field(description="The events that were new. They are on the disk.")
    duplicates: int = Field(description="Those that it had already.")


class ListedItem(BaseModel):
    """It also has the columns that were asked for."""

    model_config = ConfigDict(extra="allow")

    item: str
    score: float
    source: Literal["model", "popular"]
    because: str = ""


class Listed(BaseModel):
    items: list[ListedItem]


class ManyListed(BaseModel):
    lists: list[Listed]


class Health(BaseModel):
    status: Literal["ok"]
    model: str
    loaded: str = Field(description="When the model in use was loaded.")
    last_event: str | None = Field(description="The time of the last event that it was trained with.")
    stale: bool = Field(description="Whether a newer file could not be loaded.")


class Refusal(BaseModel):
    detail: str
