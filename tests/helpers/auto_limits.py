"""A way to say which models `auto` has time for."""

import math

import hgrec_jax as hg


def leave_time_only_for(kind, monkeypatch):
    for own in hg.models.FOR_AUTO:
        monkeypatch.setattr(own, "seconds_to_start", lambda model, *_: 0 if type(model) is kind else math.inf)
