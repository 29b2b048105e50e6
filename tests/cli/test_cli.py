import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import hgrec_jax as hg

EXPERIMENT = """\
import hgrec_jax as hg

def data(path=None):
    print("reading")
    return hg.split(hg.k_core(hg.read_interactions(path or "events.csv"), 2))

config = {"data": data, "model": hg.models.Popularity()}
"""
ODD_IDS = ["=1+1", "+A1", "-1+2", "@A1", " =1", "-1", "007", "a,b", 'a"b', "a\nb", "a\r=1", "NA", "é☃"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, ring_events):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    ring_events.to_csv("events.csv", index=False)
    Path("popular.py").write_text(EXPERIMENT)


def rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_run_prints_a_table_and_leaves_a_model_that_recommend_opens(hgrec):
    output = hgrec("run popular.py")
    assert output.out.startswith("Of 100 customers") and "ndcg@10" in output.out
    assert "Saved to runs/popular" in output.err

    output = hgrec("recommend runs/popular --users u1,nobody")
    assert output.out == hg.load("runs/popular").recommend(["u1", "nobody"], k=20).to_csv(index=False)
    assert output.err == "hgrec: warning: 1 of 2 queries are unknown and get popular items\n"
    assert len(rows(hgrec("recommend runs/popular --history 001,002 -k 30").out)) == 28
    assert hgrec("recommend runs/popular --all-users --out new/lists.csv").out == ""
    assert len(pd.read_csv("new/lists.csv")) == 61 * 20


def test_a_terminal_gets_aligned_columns(hgrec, monkeypatch):
    hgrec("run popular.py")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert hgrec("recommend runs/popular --users u1").out.split()[:3] == ["query", "rank", "item"]


def test_json_is_one_object_and_set_changes_the_config(hgrec):
    output = hgrec("run popular.py --json --set metrics=hit@30,mrr@5 --set eval_negatives=5 --out", "my run")
    result = json.loads(output.out)
    assert list(result["metrics"]) == ["hit@30", "mrr@5"] and result["metrics"]["hit@30"] == 1
    assert result["protocol"]["sampled_negatives"] == 5 and result["seconds"] > 0
    assert result == json.loads(Path("my run/metrics.json").read_text())


def test_data_demo(hgrec):
    assert json.loads(hgrec("run popular.py --data demo --json").out)["protocol"]["queries"] == 600


@pytest.mark.parametrize("flags", ["--user a --item b --time c", "--user 0 --item 1 --time 2"])
def test_column_flags(hgrec, ring_events, flags):
    events = ring_events.set_axis(["a", "b", "c"], axis=1)[: 40 * 8]
    events.to_csv("other.csv", index=False, header="--user a" in flags, date_format="%d/%m/%Y")
    output = hgrec(f"run popular.py --json --data other.csv {flags} --time-format %d/%m/%Y")
    assert json.loads(output.out)["protocol"]["queries"] == 40


def test_an_experiment_may_import_the_one_beside_it(hgrec):
    Path("variant.py").write_text("import popular\nconfig = popular.config | {'metrics': ['map@5']}")
    assert "map@5" in hgrec("run variant.py").out


def test_ids_come_back_exactly_unless_formulas_are_escaped(hgrec, ring_events):
    events = ring_events.replace({f"{item:03}": f"x{item}" for item in range(30)})
    events = events.replace({"u0": "=a,b"} | {f"x{10 + n}": odd for n, odd in enumerate(ODD_IDS)})
    hg.train_and_eval(
        {"data": hg.split(hg.read_interactions(events)), "model": hg.models.Popularity()}, "odd"
    )
    ids = set(hg.load("odd").items) & {*ODD_IDS}
    assert ids == {*ODD_IDS}

    piped = hgrec('recommend odd -k 30 --users "=a,b" --no-escape-formulas').out
    hgrec('recommend odd -k 30 --users "=a,b" --no-escape-formulas --out lists.csv')
    assert Path("lists.csv").read_bytes().decode() == piped
    assert ids <= {row["item"] for row in rows(piped)}
    escaped = rows(hgrec('recommend odd -k 30 --users "=a,b"').out)
    for before, after in zip(rows(piped), escaped, strict=True):
        item = "'" * (before["item"] in ODD_IDS[:5]) + before["item"]
        assert after == before | {"query": "'=a,b", "item": item, "source": "model"}


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (None, "", "bad.csv: no such file"),
        ("user,item,time\na,b,1\n", "--item sku", "sku"),
        ("user,colour,time\na,b,1\n", "", "item"),
        ("", "", "empty"),
        ("user,item,time\n", "", "no events"),
        ("user,item,time\na,b,2024-01-01\n", "", "k-core filter"),
        ("user,item\na,x\na,y\nb,x\nb,y\n", "", "needs event times"),
    ],
)
def test_bad_data_gets_one_line(refusal, content, flags, message):
    if content is not None:
        Path("bad.csv").write_text(content)
    assert message in refusal(f"run popular.py --data bad.csv {flags}")
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("epochs", "takes KEY=VALUE"),
        ("epoch=3", "did you mean 'epochs'"),
        ("epochs=many", "epochs must be a whole number from 1, not 'many'"),
        ("epochs=2.5", "not 2.5"),
        ("epochs=", "not ''"),
        ("refit=maybe", "refit must be true or false"),
        ("learning_rate=nan", "learning_rate must be a number above 0"),
        ("negatives={[1]:2}", "negatives"),
        ("loss_weights.l2=-1", "loss_weights.l2 must be a number from 0"),
        ("losses.rank=brp", "did you mean 'bpr'"),
        ("metrics=ndcg", "such as 'ndcg@10'"),
        ("model.dims=8", "did you mean 'dim'"),
        ("model.dim=big", "SelfGNN.dim must be a whole number"),
        ("model.dim=10", "multiple of heads"),
        ("model=Popularity", "cannot replace model"),
    ],
)
def test_a_bad_change_gets_one_line(refusal, change, message):
    Path("selfgnn.py").write_text(EXPERIMENT.replace("Popularity()", "SelfGNN(heads=16)"))
    assert message in refusal(f"run selfgnn.py --set {change}")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x = 1\nconfig = {", "bad.py, line 2: SyntaxError"),
        ("x = 1\nconfig = nothing", "bad.py, line 2: NameError"),
        ("import hgrec_jax as hg\nhg.models.SelfGNN(dim=0)", "bad.py, line 2: SelfGNN.dim must be"),
        ("x = 1", "defines no config"),
        ("config = {'data': lambda: None}", "function data(path=None)"),
        ("config = {'data': lambda path: None}", "has no 'model'"),
    ],
)
def test_a_bad_experiment_gets_one_line(refusal, code, message):
    Path("bad.py").write_text(code)
    assert message in refusal("run bad.py --data events.csv")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run absent.py", "absent.py: no such file"),
        ("run events.csv", "not an experiment"),
        ("run popular.py --user a", "--data FILE"),
        ("run popular.py --out events.csv", "cannot write to events.csv"),
        ("recommend absent --users u1", "no saved model at absent"),
        ("recommend events.csv --users u1", "not a saved model"),
        ("recommend absent --users u1 --out lists.xlsx", "ends in .csv"),
    ],
)
def test_a_bad_path_gets_one_line(refusal, line, message):
    assert message in refusal(line)


def test_a_cut_off_model_gets_one_line(hgrec, refusal):
    hgrec("run popular.py --out model")
    os.truncate("model/model.npz", 2000)
    assert "model/model.npz is cut off" in refusal("recommend model --users u1")


@pytest.mark.slow
def test_a_closed_pipe_ends_the_command_quietly(hgrec):
    hgrec("run popular.py")
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "hgrec_jax", "recommend", "runs/popular", "--users", "u1"]
    child = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert child.returncode == 141 and "BrokenPipe" not in child.stderr
