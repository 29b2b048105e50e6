"""The three names of each paper."""

import pytest
from fitted import small_log

import hgrec_jax as hg
from hgrec_jax.fields import fields_of
from hgrec_jax.jobs.defaults import named_model
from hgrec_jax.training.config import resolve
from hgrec_jax.training.experiment import with_changes

PAPERS = ["SelfGNN", "DHCN", "HyperRec", "SHT", "HGCL"]


def settings_of(model):
    return resolve({"data": hg.split(small_log()), "model": model})


@pytest.mark.parametrize(
    ("model", "loss", "negatives", "rate", "batch", "epochs", "weights"),
    [
        (hg.models.SelfGNN.paper(), "hinge", 40, 2e-3, 512, 150, {"denoise": 1e-6, "l2": 1e-2}),
        (hg.models.DHCN.paper(), "softmax", "all", 1e-3, 100, 30, {"contrast": 3}),
        (hg.models.DHCN.paper(variant="aaai"), "softmax", "all", 1e-3, 100, 30, {"contrast": 1, "l2": 0}),
        (hg.models.HyperRec.paper(), "bpr", 1, 1e-3, 5120, 200, {}),
        (hg.models.SHT.paper(), "summed_hinge", 1, 1e-3, 256, 150, {"solidity": 1e-5, "l2": 1e-2}),
        (hg.models.HGCL.paper(), "bpr", 1, 0.055, 8192, 100, {"l2": 0.065, "user_contrast": 0.012}),
    ],
    ids=lambda value: type(value).__name__ if hasattr(value, "paper") else "",
)
def test_paper_is_the_papers_run(model, loss, negatives, rate, batch, epochs, weights):
    own = settings_of(model)
    found = own.losses["rank"].__name__, own.negatives, own.learning_rate, own.batch_size, own.epochs
    assert found == (loss, negatives, rate, batch, epochs) and not own.hide_targets
    assert weights.items() <= own.loss_weights.items()


def test_the_final_dhcn_has_three_layers_unless_told():
    papers = [
        hg.models.DHCN.paper(**own) for own in ({}, {"variant": "aaai"}, {"variant": "aaai", "layers": 1})
    ]
    assert [model.layers for model in papers] == [2, 3, 1]


@pytest.mark.parametrize("name", PAPERS)
def test_a_paper_has_none_of_our_fields_and_its_variant_starts_as_the_paper(name):
    paper, plus = getattr(hg.models, name), getattr(hg.models, f"{name}Plus")
    ours = {"cosine", "smoothing", "hide_targets", "repeats", "trend_prior", "unit_sums", "score_scale"}
    assert type(paper.tuned()) is paper and not ours & fields_of(paper()).keys()
    assert fields_of(paper()).items() < fields_of(plus()).items()
    assert settings_of(paper()).losses["rank"] is hg.losses.softmax


@pytest.mark.parametrize(
    ("flag", "model"),
    [
        ("selfgnn", hg.models.SelfGNN.tuned()),
        ("SelfGNNPlus", hg.models.SelfGNNPlus.tuned()),
        ("sht-plus", hg.models.SHTPlus.tuned()),
        ("dhcn-paper", hg.models.DHCN.paper()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_command_line_has_the_same_names(flag, model):
    assert named_model(flag) == model


@pytest.mark.parametrize("flag", ["mf", "bpr", "bprmf", "lightgcn-paper"])
def test_other_names_are_refused(flag):
    with pytest.raises(hg.HgrecError, match="unknown model"):
        named_model(flag)


@pytest.mark.parametrize(
    ("change", "message"),
    [("model.smoothing=1", "a field of SelfGNNPlus"), ("model.hide_targets=true", "is a config key")],
)
def test_a_field_that_stands_elsewhere_is_pointed_to(change, message):
    with pytest.raises(hg.HgrecError, match=message):
        with_changes({"model": hg.models.SelfGNN()}, [change])
