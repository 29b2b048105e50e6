"""Tables over seeds: their figures, their refusals, and what they keep."""

import re
from html.parser import HTMLParser

import numpy as np
import optax
import pandas as pd
import pytest
import scipy.stats
from fitted import small_log
from markdown_it import MarkdownIt
from small_models import SMALL

import hgrec_jax as hg
from hgrec_jax.evaluation.significance import half_interval, half_interval_over_users, holm
from hgrec_jax.splits.methods import TRAIN
from hgrec_jax.studies import compare as compare_module
from hgrec_jax.studies import markup
from hgrec_jax.studies.comparison import Comparison, Run
from hgrec_jax.studies.paper_table import Columns, PaperTable


@pytest.fixture(scope="module")
def configs(ring_config):
    short = ring_config | {"epochs": 1, "metrics": ["ndcg@10", "coverage@3"]}
    return {
        "slow": short | {"learning_rate": 0.002},
        "fast": short,
        "kNN": short | {"model": SMALL["ItemKNN"]},
    }


@pytest.fixture(scope="module")
def table(configs):
    return hg.compare(configs, range(3))


@pytest.fixture
def started(monkeypatch):
    seeds = []

    def spy(config, *arguments, **options):
        seeds.append(config["seed"])
        return hg.train_and_eval(config, *arguments, **options)

    monkeypatch.setattr(compare_module, "train_and_eval", spy)
    return seeds


@pytest.mark.slow
def test_the_table_holds_the_figures_of_separate_runs(configs, table):
    runs = {label: [hg.train_and_eval(configs[label] | {"seed": n}) for n in range(3)] for label in configs}
    scores = [run.metrics["ndcg@10"] for run in runs["fast"]]
    by_user = {label: np.mean([run.queries["ndcg@10"] for run in own], axis=0) for label, own in runs.items()}
    raw = [scipy.stats.ttest_rel(by_user[label], by_user["slow"]).pvalue for label in ("fast", "kNN")]
    frame = table.to_frame()
    assert frame["seeds"].to_dict() == {"slow": 3, "fast": 3, "kNN": 1}
    assert frame.loc["fast", "ndcg@10"] == pytest.approx(np.mean(scores)) == by_user["fast"].mean()
    assert frame.loc["fast", "ndcg@10 ±"] == pytest.approx(
        np.ptp(scipy.stats.bayes_mvs(scores, 0.95)[0][1]) / 2
    )
    assert (
        frame["ndcg@10 p"].min() == pytest.approx(2 * min(raw), abs=0) and frame["coverage@3 p"].isna().all()
    )
    assert "* differs from slow" in repr(table) and "Ranking: full" in repr(table)


def test_hand_worked_intervals_and_corrections():
    assert half_interval(np.array([1.0, 2.0, 3.0])) == pytest.approx(4.3027 / 3**0.5, 1e-4)
    assert holm(np.array([0.04, 0.01, 0.03, 0.6])) == pytest.approx([0.09, 0.04, 0.09, 0.6])


@pytest.mark.parametrize(("systems", "queries_a_user"), [(2, 1), (5, 1), (2, 6)])
@pytest.mark.slow
def test_equal_systems_are_called_different_at_the_stated_rate(systems, queries_a_user):
    rng, users = np.random.default_rng(0), np.repeat(np.arange(200), queries_a_user)

    def called_different(gain):
        ease, runs = rng.beta(1, 3, 200), []
        for number in range(systems):
            # A system gets all of a user's queries right or all wrong: the hardest case for the test.
            hits = 1.0 * (rng.random(200) < ease + gain * number)[users]
            summary = {"metrics": {"hit@1": hits.mean()}, "validation": {}, "seconds": 0}
            runs.append(Run(str(number), 0, summary, pd.DataFrame({"user": users, "hit@1": hits})))
        return min(Comparison(runs, ["hit@1"], "0", {})._p_values().values()) < 0.05

    assert 0.025 < np.mean([called_different(0) for _ in range(500)]) < 0.075
    assert np.mean([called_different(0.15) for _ in range(30)]) > 0.8


@pytest.mark.parametrize(
    "change", [{"eval_negatives": 5}, {"exclude_seen": False}, {"refit": True}, {"data": None}]
)
def test_protocols_are_not_mixed(ring_config, change, started):
    (key,) = change
    other = change if key != "data" else {"data": hg.split(ring_config["data"].log, "random")}
    with pytest.raises(hg.HgrecError, match=f"'a' and 'b' differ in {key}"):
        hg.compare({"a": ring_config, "b": ring_config | other})
    assert not started


@pytest.mark.slow
def test_finished_runs_are_reused_unless_something_changed(configs, tmp_path, started):
    def run(seeds, **change):
        started.clear()
        config = configs["fast"] | {"optimizer": optax.adam(0.05)} | change
        return hg.compare({"a/../b": config}, seeds, workdir=tmp_path).runs

    first = run([0])
    assert run([0, 1])[:1].equals(first) and started == [1]
    run([0], optimizer=optax.adam(0.04))
    assert started == [0]
    for scale in (1, 2):  # one name, and another body
        run([1], losses={"l2": lambda *arrays, where, scale=scale: scale * arrays[0].sum()})
        assert started == [1]


def test_a_failed_run_loses_no_other(configs):
    broken = configs["fast"] | {"losses": {"rank": lambda scores, labels, where: scores.sum() * np.nan}}
    table = hg.compare({"broken": broken, "fast": configs["fast"]}, [0])
    assert table.to_frame().index.tolist() == ["fast"] and "not finite" in table.failures["broken", 0]
    assert "broken failed with seed 0" in repr(table)


def test_groups_of_queries():
    data = hg.split(small_log())
    config = {"data": data, "model": SMALL["ItemKNN"], "metrics": ["hit@3"], "exclude_seen": False}
    table, lists = hg.compare({"kNN": config}), hg.train_and_eval(config).recommender
    events = data.log.to_frame().groupby("user")
    histories, targets = events["item"].agg(lambda items: list(items)[:-1]), events["item"].last()
    found = lists.recommend(histories=histories, k=3).groupby("query")["item"].agg(set)
    hits = pd.Series([target in own for target, own in zip(targets, found, strict=True)], targets.index)
    expected = hits.groupby(histories.map(len) > 8)
    groups = table.by("history", [8])
    assert (
        groups.index.tolist() == ["up to 8", "over 8"]
        and groups["queries"].tolist() == expected.size().tolist()
    )
    assert groups["kNN"].tolist() == pytest.approx(expected.mean().tolist())
    halves = expected.agg(lambda own: scipy.stats.sem(own) * scipy.stats.t.ppf(0.975, len(own) - 1))
    assert groups["kNN ±"].tolist() == pytest.approx(halves.tolist())
    (axes,) = hg.plots.by_group(table, edges=[8]).axes
    assert [bar.get_height() for bar in axes.patches] == groups["kNN"].tolist()
    assert np.ptp(axes.collections[0].get_segments(), axis=1)[:, 1] / 2 == pytest.approx(halves.to_numpy())
    days = (events["time"].last() - events["time"].first()).dt.days
    assert table.by("lifespan", [300])["queries"].tolist() == [(days <= 300).sum(), (days > 300).sum()]


@pytest.mark.parametrize("seed_spread", [0, 0.3])
def test_the_interval_over_seeds_and_users_holds_the_truth_95_times_in_100(seed_spread):
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(60), rng.integers(1, 6, 60))
    covered = []
    for _ in range(600):
        scores = rng.normal(size=(5, len(users))) + rng.normal(size=60)[users]
        scores += rng.normal(0, seed_spread, (5, 1))
        covered.append(abs(scores.mean()) < half_interval_over_users(scores, users))
    assert 0.925 < np.mean(covered) < 0.98


def test_a_sweep_is_drawn_as_a_curve():
    config = {"data": hg.split(small_log()), "model": SMALL["ItemKNN"], "metrics": ["ndcg@3"]}
    table = hg.compare(hg.studies.sweep(config, "model.decay", [1.0, 0.1]))
    (axes,) = hg.plots.sweep(table).axes
    assert list(axes.lines[0].get_ydata()) == table.runs["ndcg@3"].tolist()
    assert [label.get_text() for label in axes.get_xticklabels()] == ["1.0", "0.1"]
    assert axes.get_xlabel() == "model.decay"
    with pytest.raises(hg.HgrecError, match="KEY=VALUE"):
        hg.plots.sweep(hg.compare({"kNN": config}))


LABEL = r"a|b_c_ *d* <i>e</i> [f](g) `h` \ &amp; $x$ 5%"


def test_labels_stay_text():
    class Cells(HTMLParser):
        def handle_data(self, data):
            shown.append(data)

    rows = [["", "score"], [LABEL, "1"]]
    for page in (markup.html(rows, []), MarkdownIt().enable("table").render(markup.markdown(rows, []))):
        shown = []
        Cells().feed(page)
        assert LABEL in shown
    escaped = r"{[}a\_b] \& 5\% \$ \textbackslash{}x\{\} y \\"
    assert escaped in markup.latex([["h"], ["[a_b] & 5% $ \\x{}\ny"]], []).splitlines()


@pytest.mark.parametrize("name", ["SelfGNN", "DHCN", "HyperRec", "SHT", "HGCL"])
def test_each_ablation_changes_one_field_or_switches_off_one_kind_of_term(name):
    model = getattr(hg.models, name).tuned()
    for changes in model.ablations.values():
        parts = {re.sub(r"(user|item)_contrast", "contrast", key) for key in changes}
        assert len(parts) == 1
        for key, value in changes.items():
            kind, own = key.split(".")
            assert value == 0 if kind == "loss_weights" else getattr(model, own) != value


@pytest.mark.slow
def test_an_ablation_that_is_the_same_run_as_another_is_left_out(caplog):
    """In the final paper the line graph feeds only the self-supervision, and cannot score alone."""
    model = hg.models.DHCN.tuned(dim=4, layers=1, positions=False)
    configs = hg.studies.ablations({"data": hg.split(small_log()), "model": model})
    assert list(configs) == ["full", "no self-supervision", "mean in place of attention"]
    assert "'hypergraph only' is left out: here it is the same run as 'no self-supervision'" in caplog.text
    assert "'no positions' is left out: here it is the same run as 'full'" in caplog.text
    assert "'line graph only' is left out: DHCN with hypergraph=False needs" in caplog.text


def test_noise_adds_new_training_pairs_and_leaves_the_rest(ring_config):
    clean = ring_config["data"]
    configs = hg.studies.with_noise(ring_config | {"model": SMALL["ItemKNN"]}, [0.5])
    noisy = configs["50% noise"]["data"]
    before, after = (data.log.to_frame().assign(part=data.parts) for data in (clean, noisy))
    merged = after.merge(before, how="left", indicator=True)
    added = merged[merged["_merge"] == "left_only"]
    assert len(after) - len(added) == len(before) and (added["part"] == TRAIN).all()
    assert len(added) == pytest.approx(0.5 * len(clean.train) * 22 / 30, rel=0.15)
    assert added.merge(before, on=["user", "item"]).empty
    assert after.groupby("user")["time"].is_monotonic_increasing.all()
    assert hg.compare(configs).to_frame().index.tolist() == ["clean", "50% noise"]


@pytest.mark.slow
def test_the_command(hgrec, refusal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "knn.py").write_text(
        "import hgrec_jax as hg\n"
        "config = {'data': lambda: hg.split(hg.datasets.load('demo')), 'model': hg.models.ItemKNN()}"
    )
    out = hgrec("compare knn.py --sweep model.decay=0.1,1 --by history --format latex --plot a.svg").out
    assert out.count(r"\begin{tabular}") == 2 and re.search(r"\nmodel.decay=1 & \\\w+\{0\.", out)
    assert "<svg" in (tmp_path / "a.svg").read_text()
    assert "no listed ablations" in refusal("compare knn.py --ablations")
    assert "did you mean 'decay'" in refusal("compare knn.py --sweep model.decy=1")
    assert "at least one seed" in refusal("compare knn.py --seeds 0")


def test_a_sweep_keeps_functions_apart_that_share_a_name(ring_config):
    def falling(rate):
        return lambda progress: rate**progress

    schedules = [falling(0.1), falling(0.5)]
    configs = hg.studies.sweep(ring_config, "loss_weights.l2", [*schedules, 0.1])
    assert {label: config["loss_weights"]["l2"] for label, config in configs.items()} == {
        "loss_weights.l2=<lambda> #1": schedules[0],
        "loss_weights.l2=<lambda> #2": schedules[1],
        "loss_weights.l2=0.1": 0.1,
    }


@pytest.mark.slow
def test_the_pictures_show_the_figures(table, ring_result):
    frame, (axes,) = table.to_frame(), hg.plots.intervals(table).axes
    assert list(axes.lines[0].get_xdata()) == frame["ndcg@10"].tolist()
    assert [label.get_text() for label in axes.get_yticklabels()] == frame.index.tolist()
    points = np.vstack([own.get_offsets() for own in hg.plots.score_against_time(table).axes[0].collections])
    np.testing.assert_allclose(points, table.runs[["seconds", "ndcg@10"]])
    panels = {axes.get_title(): axes for axes in hg.plots.training_curves(ring_result).axes}
    assert panels.keys() == {"loss/rank", "loss/l2", "validation"}
    np.testing.assert_allclose(panels["loss/rank"].lines[0].get_ydata(), ring_result.history["loss/rank"])


def test_a_table_shows_validation_scores_and_names_their_best(configs, table):
    expected = hg.train_and_eval(configs["kNN"]).validation["ndcg@10"]
    assert table.to_frame().loc["kNN", "validation ndcg@10"] == expected
    best = table.runs.groupby("label")["validation ndcg@10"].mean().idxmax()
    assert f"{expected:.4f}" in repr(table) and repr(table).endswith(f"Its best is {best}")


def test_a_papers_table_spans_data_sets_and_marks_the_best():
    def part(**scores):
        frame = pd.DataFrame(scores, ["hit@5", "gini@5"]).T
        return Columns(frame, frame.map("{:.2f}".format), frame["hit@5"] * 10, "a_1", [])

    parts = {
        "X & Y": part(a_1=[0.6, 0.9], b=[0.5, 0.8], c=[0.5, 0.6]),
        "Z": part(a_1=[0.1, 0.3], c=[0.2, 0.6]),
    }
    assert PaperTable(parts).to_latex().splitlines()[2:-2] == [
        r" & \multicolumn{2}{c}{X \& Y} & \multicolumn{2}{c}{Z} \\",
        r"\cmidrule(lr){2-3} \cmidrule(lr){4-5}",
        r" & hit@5 & gini@5 & hit@5 & gini@5 \\",
        r"\midrule",
        r"a\_1 & \textbf{0.60} & 0.90 & \underline{0.10} & \textbf{0.30} \\",
        r"b & \underline{0.50} & \underline{0.80} &  &  \\",
        r"c & \underline{0.50} & \textbf{0.60} & \textbf{0.20} & \underline{0.60} \\",
        r"\midrule",
        r"Gain of a\_1 & +20.0\% & -50.0\% & -50.0\% & +50.0\% \\",
    ]
    assert "hit@5 & gini@5 & seconds & hit@5" in PaperTable(parts).to_latex(seconds=True)
