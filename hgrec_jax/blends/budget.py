"""How much of a timed run is left for what. All work is timed as it runs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from hgrec_jax.blends.config import BlendSettings

_SECONDS_AROUND, _SECONDS_AN_EVENT = 5.0, 1e-6  # Python's start, and the run's record
_TUNING_SHARE = 0.03  # of the whole time, for one model


class Seconds(dict[str, float]):
    """How long each kind of work took when it was last done."""

    def __missing__(self, work: str) -> float:
        return 0.0

    @contextmanager
    def of(self, work: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self[work] = time.perf_counter() - started


class Budget:
    """That of a run of so many `seconds` from when it `started`, by `perf_counter`.

    Attributes:
        refit_ratio: the time of a member's refit over that of its first fit.
        a_query: the seconds of one, for the members that are kept.
        promised: the seconds that the members who wait to join will take, for their refit and their scoring.
    """

    def __init__(
        self, started: float, seconds: float, settings: BlendSettings, n_validated: int, n_tested: int
    ) -> None:
        self.n_validated, self.n_tested = n_validated, n_tested
        self.refit_ratio = len(settings.data.log) / len(settings.data.train) if settings.refit else 0.0
        self.took = Seconds()
        self.a_query = 0.0
        self.promised = 0.0
        self._seconds = seconds
        self._end = started + seconds - _SECONDS_AROUND - _SECONDS_AN_EVENT * len(settings.data.log)

    @property
    def n_queries(self) -> int:
        """Those that a new member will answer."""
        return self.n_validated + self.n_tested

    def spare(self) -> float:
        """The seconds that are left, without those for the test, the last save and what has been promised."""
        kept_back = self.promised + self.a_query * self.n_tested + self.took["saving"]
        return self._end - time.perf_counter() - kept_back

    def spare_after_joining(self) -> float:
        joining = max(self.took["examples"] + self.took["choice"], self.took["joining"])
        return self.spare() - joining - self.took["saving"]

    def for_one_fit(self) -> float:
        """Of a new member."""
        return self.spare_after_joining() / (1 + self.refit_ratio)

    def end_of_tuning(self) -> float:
        return time.perf_counter() + min(_TUNING_SHARE * self._seconds, self.for_one_fit() / 4)
