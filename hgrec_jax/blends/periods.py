"""Earlier periods of a log that is cut in time. Each asks as the validation part does."""

import numpy as np

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.splits.methods import TRAIN, VALIDATION, PartialSplit, Split, parts_of

_LEAST_SHARE = 1 / 3  # of the training events, which must come before a period
_SAMPLE = 2**20


class Periods:
    """Those that the training events hold, each with as many events as the validation part, latest first.

    Attributes:
        is_in_time: whether validation comes after all training. If not, there are none.
    """

    def __init__(self, data: Split) -> None:
        self._data, self._bounds = data, np.zeros(0, np.int64)
        self.is_in_time = False
        if data.log.times is None:
            return
        times = _times_of_cuts(data.log)
        trained, validated = times[data.parts == TRAIN], times[data.parts == VALIDATION]
        self.is_in_time = bool(trained.max() < validated.min())
        if self.is_in_time:
            shares = np.arange(1, _LEAST_SHARE, -len(validated) / len(trained))[1:]
            starts = np.quantile(trained[:: 1 + len(trained) // _SAMPLE], shares, method="lower")
            self._bounds = np.unique(np.append(starts[starts > trained.min()], validated.min()))[::-1]

    def __len__(self) -> int:
        return max(0, len(self._bounds) - 1)

    def split(self, number: int) -> Split:
        """Its validation part is that period, and its training part all that came before."""
        data, (stop, start) = self._data, self._bounds[number : number + 2]
        times = _times_of_cuts(data.train)
        parts = parts_of(test=times >= stop, validation=times >= start)
        return PartialSplit(
            log=data.train,
            parts=parts,
            rule=data.rule,
            each_event=data.each_event,
            whole_baskets=data.whole_baskets,
        )


def _times_of_cuts(log: Interactions) -> np.ndarray:
    """A session is never cut, and goes by its last event."""
    times = log.require_times("periods")
    return times[log.offsets[log.users + 1] - 1] if log.anonymous else times
