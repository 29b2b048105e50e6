"""One key says whether two runs are the same, for checkpoints, kept scores and searches."""

import shutil
from pathlib import Path

import optax
import pytest

import hgrec_jax as hg
from hgrec_jax.training import run_key
from hgrec_jax.training.config import resolve


@pytest.fixture
def stamp(ring_config):
    return lambda **changes: run_key.stamp_of(resolve(ring_config | changes))


@pytest.mark.parametrize(
    ("file", "is_related"),
    [
        ("plots.py", False),
        ("cli/train.py", False),
        ("models/hgcl.py", False),
        ("models/variants/sht.py", False),
        ("models/sht.py", True),
        ("models/presets/sht.py", True),
        ("layers/modules.py", True),
    ],
)
def test_only_a_source_file_that_the_run_uses_changes_its_key(stamp, tmp_path, monkeypatch, file, is_related):
    before = stamp(model=hg.models.SHT())
    copy = shutil.copytree(
        Path(hg.__file__).parent, tmp_path / "copy", ignore=shutil.ignore_patterns("*.pyc")
    )
    (copy / file).write_text((copy / file).read_text("utf-8") + "EDITED = True\n", "utf-8")
    monkeypatch.setattr(run_key, "_PACKAGE", copy)
    monkeypatch.setattr(run_key, "_digest_of_source", run_key._digest_of_source.__wrapped__)
    assert (stamp(model=hg.models.SHT()) != before) == is_related


def test_every_source_pattern_names_a_file():
    assert all(any(run_key._PACKAGE.glob(pattern)) for pattern in run_key._SHARED_SOURCE)


@pytest.mark.slow
def test_what_a_users_functions_compute_counts_and_what_only_watches_does_not(stamp):
    def scaled(factor):
        return {"rank": lambda scores, labels, where: factor * hg.losses.bpr(scores, labels, where=where)}

    assert stamp(losses=scaled(2)) == stamp(losses=scaled(2)) != stamp(losses=scaled(3))
    assert stamp(optimizer=optax.adam(0.1)) != stamp(optimizer=optax.adam(0.2))
    assert stamp(on_epoch=print, metrics=["mrr@5"]) == stamp() != stamp(seed=1)


def test_a_variants_unfinished_run_is_not_taken_for_its_papers(ring_config):
    key = run_key.key_of(resolve(ring_config | {"model": hg.models.SHTPlus.tuned()}))
    paper = resolve(ring_config | {"model": hg.models.SHT.tuned()})
    assert key.changes_in(key.as_it_began(paper, ring_config)).startswith("other model")
