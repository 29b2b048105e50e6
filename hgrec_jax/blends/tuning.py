"""A quick search over the fields of a model in closed form."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any


def climb(
    start: dict[str, Any], grid: Mapping[str, Sequence[Any]], is_better: Callable[[dict[str, Any]], bool]
) -> dict[str, Any]:
    """Each field in turn moves up its values, or else down, for as long as each move `is_better`."""
    best = start
    for field, values in grid.items():
        place = values.index(start[field])
        for further in (values[place + 1 :], values[:place][::-1]):
            for value in further:
                if not is_better(trial := best | {field: value}):
                    break
                best = trial
            if best[field] != start[field]:
                break
    return best
