"""What a request may hold, with its limits, and what it gets back. The OpenAPI page is made from these."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from hgrec_jax.ranking.rank import USUAL_K

MOST_BODY_BYTES, MOST_WAITING = 2**20, 256
_MOST_HISTORY, _MOST_LISTED, _MOST_RULES = 1000, 10_000, 20

LISTS = ("allow", "deny", "where", "most_per", "columns")  # the keys that an address may repeat

_Text = Annotated[str, Field(max_length=1000)]
_Id = Annotated[
    _Text,
    BeforeValidator(lambda id_: str(id_) if type(id_) is int else id_, json_schema_input_type=_Text | int),
]


class _ForAList(BaseModel):
    model_config = ConfigDict(extra="forbid")

    k: int = Field(10, ge=1, le=USUAL_K, description="The length of the list.")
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


class ForHistory(_ForSomeone):
    history: list[_Id] = Field([], max_length=_MOST_HISTORY, description="Item ids, oldest first.")
    user: _Id | None = Field(None, description="With a user, the history holds their newer events.")


class ForItem(_ForAList):
    item: _Id


class ListedItem(BaseModel):
    """It also has the columns that were asked for."""

    model_config = ConfigDict(extra="allow")

    item: str
    score: float
    source: Literal["model", "popular"]
    because: str = ""


class Listed(BaseModel):
    items: list[ListedItem]


class Health(BaseModel):
    status: Literal["ok"]
    model: str
    loaded: str = Field(description="When the model in use was loaded.")
    stale: bool = Field(description="Whether a newer file could not be loaded.")


class Refusal(BaseModel):
    detail: str
