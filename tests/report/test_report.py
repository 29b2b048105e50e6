"""`hgrec report`, and the sentence that it shares with the terminal."""

import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import hgrec_jax as hg
from hgrec_jax.evaluation.overview import sentence

ATTACK = '<script>document.title="run"</script><img src=x onerror="document.title=\'run\'">'
STORED = Path(__file__).parents[1] / "stored/format_1"


@pytest.fixture
def shop(tmp_path, monkeypatch, ring_events, hgrec):
    """Two nights, with what the second printed."""
    monkeypatch.chdir(tmp_path)
    events = ring_events.rename(columns={"item": "<b>sku</b>"})
    pd.concat([events, events[:3].assign(user="")]).to_csv("events.csv", index=False)
    names = {"item": [f"{n:03}" for n in range(30)], "code": range(30), "title": f"{ATTACK} "}
    pd.DataFrame(names).assign(title=lambda table: table["title"] + table["item"]).to_csv(
        "items.csv", index=False
    )
    train = "train events.csv --item <b>sku</b> --items items.csv --model itemknn --no-gate --out shop"
    hgrec(train)
    return hgrec(train).out


def text_of(file):
    return " ".join(
        html.unescape(re.sub(r"(?s)<head>.*</head>|<[^>]*>", " ", Path(file).read_text())).split()
    )


def test_the_figures_are_those_of_the_scored_lists(ring_events):
    shuffled = ring_events.assign(item=np.random.default_rng(0).integers(30, size=len(ring_events)))
    data = hg.split(hg.read_interactions(shuffled))
    ours, rule = (
        hg.train_and_eval({"data": data, "model": model})
        for model in (hg.models.ItemKNN(), hg.models.Popularity())
    )
    found, hits = ours.overview, ours.queries["hit@10"]
    rules = [ours.baselines[name]["hit@10"] for name in ("popularity", "recent popularity")]
    assert (found["hit"], found["rule_hit"]) == (hits.mean(), max(rules))
    tested = scipy.stats.ttest_rel(hits, rule.queries["hit@10"])
    assert found["lead ±"] == pytest.approx(np.ptp(tested.confidence_interval()) / 2)
    assert found["shown"] == ours.lists["item"][ours.lists["rank"] <= 10].nunique() / data.train.n_items
    assert sum(own["queries"] * own["hit"] for own in found["by_popularity"]) == pytest.approx(hits.sum())
    assert sum(sum(part["events"]) for part in ours.summary()["log"]["parts"].values()) == len(data.log)


@pytest.mark.parametrize(
    ("hit", "figures", "verdict"),
    [
        (0.4, "40 (95% interval: 35 to 45) find", "That beats the rule."),
        (0.302, "against 30.0 with", "That does not clearly beat the rule."),
        (0.02, "2.0 (95% interval: 0.0 to 7.0) find", "That does not beat the rule: it is worse."),
    ],
)
def test_the_sentence_says_when_the_rule_is_not_beaten(hit, figures, verdict):
    overview = {"hit": hit, "hit ±": 0.05, "rule": "popularity", "rule_hit": 0.3, "lead ±": 0.04}
    said = sentence(overview | {"length": 10, "one_query_a_user": True}, {"sampled_negatives": None})
    assert figures in said and said.endswith(verdict)


def test_a_page_starts_as_the_terminal_does_and_names_stay_text(shop, hgrec):
    hgrec("report shop")
    page, text = Path("shop/report.html"), text_of("shop/report.html")
    assert (
        shop.startswith("Of 100 customers")
        and text.startswith(shop.splitlines()[0])
        and shop.count("\n") == 5
    )
    assert not re.search("<script|<img|<b>|<link|url\\(|http:|https:", page.read_text())
    assert f"{ATTACK} 0" in text and "<b>sku</b> as the item" in text and "It names no customer: 3" in text
    assert text.count("published") == 2 and page.stat().st_mode & 0o077 == 0
    hgrec("report shop --no-samples")
    assert "script" not in page.read_text() and "Customer 1" not in page.read_text()


@pytest.mark.slow
@pytest.mark.skipif(shutil.which("chromium") is None, reason="it needs chromium")
def test_a_browser_runs_nothing_even_without_the_pages_policy(shop, hgrec, tmp_path):
    hgrec("report shop --out page.html")
    (page := tmp_path / "page.html").write_text(re.sub("<meta http-equiv.*", "", page.read_text()))
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    command = ["chromium", *flags, f"--user-data-dir={tmp_path}/profile", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<title>How good" in dom and "&lt;script&gt;" in dom and "<script" not in dom


def test_it_overwrites_only_a_report_and_needs_a_finished_run(shop, refusal):
    Path("index.html").write_text("mine")
    assert (
        "is no report" in refusal("report shop --out index.html") and Path("index.html").read_text() == "mine"
    )
    assert "ends in .html" in refusal("report shop --out shop/model.npz")
    assert "no finished run" in refusal("report nowhere")
    assert "did you mean 'title'" in refusal("report shop --name titel")


def test_a_comparison_is_about_its_best_on_validation_and_curves_are_drawn(ring_config, tmp_path, hgrec):
    configs = {"plain": ring_config | {"model": hg.models.Popularity()}, "<i>dot": ring_config}
    hg.compare(configs, [0], workdir=tmp_path)
    hgrec(f"report {tmp_path}")
    assert "first run of <i>dot, which has the best validation" in text_of(tmp_path / "report.html")
    (run,) = tmp_path.glob("i_dot*/seed_0")
    assert "no sample customers" in hgrec(f"report {run}").err  # its model is not of this package
    lines = re.findall(r'points="([^"]*)"', (run / "report.html").read_text())
    heights = [float(point.split(",")[1]) for point in lines[0].split()]
    assert len(lines) == 2 and heights[0] == 0 and heights[2] == 100  # the loss falls in three epochs


def test_the_last_releases_folders_have_a_report(tmp_path, hgrec):
    hgrec(f"report {STORED}/finished --out {tmp_path}/page.html")
    hit = json.loads((STORED / "finished/metrics.json").read_text())["metrics"]["hit@10"]
    text = text_of(tmp_path / "page.html")
    assert float(re.search(r", ([\d.]+) \(95%", text)[1]) == pytest.approx(100 * hit, abs=0.5)
    assert "no record of a test" in hgrec(f"report {STORED}/blend --out {tmp_path}/page.html").out
    assert "Customer 1" in text and "Customer 1" in text_of(tmp_path / "page.html")
