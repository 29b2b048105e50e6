"""The real server on loopback: events that come in, their log, and what it says of its work."""

import errno
import http.client
import io
import itertools
import json
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from news import news
from prometheus_client.parser import text_string_to_metric_families
from servers import Client, items, served, wait_until

import hgrec_jax as hg
from hgrec_jax.server import intake, service

EVENTS = news(3000, 100).astype({"user": str, "item": str})
PAST, LATER = EVENTS[:-300], EVENTS[-300:]


def trained(events):
    data = hg.split(hg.read_interactions(events), "time")
    return hg.train_and_eval({"data": data, "model": hg.models.ItemKNN(), "refit": "all"}).recommender


@pytest.fixture(scope="module")
def model():
    return trained(PAST)


@pytest.fixture
def log(tmp_path, model, monkeypatch):
    monkeypatch.setattr(service, "_SECONDS_BETWEEN_LOOKS", 0.02)
    model.save(tmp_path)
    return tmp_path / "live.csv"


@pytest.fixture
def client(log):
    with served(log.parent, "--log", log) as client:
        yield client


def sent(client, *events, headers=None):
    return client.send("POST", "/events", json.dumps({"events": events}), headers)


def rows(frame):
    return frame.astype(str).to_dict("records")


def lists(client, users):
    status, body = client.send(
        "POST", "/recommend/batch", json.dumps({"queries": [{"user": u} for u in users]})
    )
    assert status == 200
    return [row["item"] for own in body["lists"] for row in own["items"]]


def test_python_the_command_line_and_the_server_agree_after_a_restart_and_a_swap(model, log, hgrec):
    users = model.users[:40]
    expected = model.with_events(LATER).recommend(users)["item"].tolist()
    with served(log.parent, "--log", log) as client:
        for start in range(0, len(LATER), 50):
            assert sent(client, *rows(LATER[start : start + 50])) == (200, {"accepted": 50, "duplicates": 0})
        assert sent(client, *rows(EVENTS[-310:-280])) == (200, {"accepted": 0, "duplicates": 30})
        assert lists(client, users) == expected
    printed = hgrec(f"recommend {log.parent} --users {','.join(users)} -k 10 --events {log}").out
    assert pd.read_csv(io.StringIO(printed), dtype=str)["item"].tolist() == expected

    with served(log.parent, "--log", log) as client:
        assert lists(client, users) == expected
        (newer := trained(EVENTS[:-100])).save(log.parent)
        last = EVENTS["time"].iloc[-101].isoformat() + "Z"
        wait_until(lambda: client.get("/health")[1]["last_event"] == last)
        assert lists(client, users) == newer.with_events(EVENTS[-100:]).recommend(users)["item"].tolist()
    PAST.to_csv(log.parent / "past.csv", index=False)
    hgrec(f"train {log.parent}/past.csv {log} --model itemknn --set refit=all --out {log.parent}/next")
    assert len(hg.load(log.parent / "next")._events.items) == len(EVENTS)


def test_an_event_with_no_time_counts_once_when_it_is_sent_again(client, log):
    event = {"user": "me", "item": 140}
    assert [sent(client, event, event)[1]["accepted"] for _ in range(2)] == [1, 0]
    assert "140" not in items(client.get("/recommend", user="me", k=100))
    assert len(hg.read_interactions(log)) == 1 and log.stat().st_mode & 0o077 == 0


def test_a_request_with_one_bad_event_is_refused_whole(client, log, monkeypatch):
    monkeypatch.setattr(intake, "MOST_NEW_ITEMS", 1)
    good = {"user": "me", "item": "new"}
    for change, status, cause in (
        ({"time": "2999-01-01T00:00:00Z"}, 422, "events.1.time is over 5 minutes after"),
        ({"time": 0}, 422, "events.1.time is before 2023-01-0"),
        ({"time": "0001-01-01T00:00:00+14:00"}, 422, "too early"),
        ({"time": "25/03/2024"}, 422, "events.1.time"),
        ({"user": "undefined"}, 422, "stands for a missing id"),
        ({"item": " "}, 422, "stands for a missing id"),
        ({"item": "a\nb"}, 422, "no control character"),
        ({"item": "\ud800"}, 422, "events.1.item"),
        ({"user": "x" * 201}, 422, "at most 200"),
        ({"event": "refund"}, 422, "events.1.event"),
        ({"item": "another"}, 429, "train a newer one"),
    ):
        found, answer = sent(client, good, good | change)
        assert found == status and cause in answer["detail"]
    assert sent(client, *[good] * 10_001)[0] == 422
    assert sent(client, good, headers={"Content-Type": "text/plain"})[0] == 422  # as any web page may send
    assert sent(client) == (200, {"accepted": 0, "duplicates": 0}) and len(log.read_text().splitlines()) == 1


def test_a_full_disk_takes_in_nothing_and_loses_nothing(client, log, monkeypatch):
    def write_a_part(file, lines, position):
        write(file, lines[:30], position)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    sent(client, {"user": "me", "item": "a"})
    before, write = log.read_bytes(), os.pwrite
    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", write_a_part)
        status, answer = sent(client, {"user": "me", "item": "b"})
    assert status == 507 and "No space left" in answer["detail"] and log.read_bytes() == before
    assert client.post(allow=["b"])[0] == 422
    assert sent(client, {"user": "me", "item": "b"})[1]["accepted"] == 1
    assert hg.read_interactions(log).to_frame()["item"].tolist() == ["a", "b"]


def test_a_log_that_is_moved_or_emptied_starts_again(client, log):
    sent(client, {"user": "me", "item": "a"})
    moved = log.rename(log.with_name("monday.csv"))
    sent(client, {"user": "me", "item": "b"})
    assert [hg.read_interactions(file).item_ids.tolist() for file in (moved, log)] == [["a"], ["b"]]
    log.write_text("")
    sent(client, {"user": "me", "item": "c"})
    assert hg.read_interactions(log).item_ids.tolist() == ["c"]


def test_it_writes_to_no_file_but_its_own(client, log, refusal):
    assert "another server writes" in refusal(f"serve {log.parent} --port 0 --log {log}", 3)
    (export := log.with_name("export.csv")).write_text("user,item\na,b")
    assert "not a log that a server wrote" in refusal(f"serve {log.parent} --port 0 --log {export}")
    assert export.read_text() == "user,item\na,b"


def test_the_shops_rules_hold_for_an_item_that_comes_later(log):
    (deny := log.with_name("deny.txt")).write_text("item\nbanned\n")
    with served(log.parent, "--log", log, "--deny", deny) as client:
        client.get("/recommend", user="7")
        sent(client, *({"user": f"new {n}", "item": item} for n in range(99) for item in ("banned", "fine")))
        found = items(client.get("/recommend", user="7"))
    assert found[0] == "fine" and "banned" not in found


def test_without_a_log_events_are_refused_and_the_token_comes_first(log, monkeypatch):
    monkeypatch.setenv("HGREC_TOKEN", "secret")
    with served(log.parent) as client:
        assert sent(client)[0] == client.get("/metrics")[0] == client.get("/bought-with", item="1")[0] == 401
        assert client.send("POST", "/recommend/batch", '{"queries": []}')[0] == 401
        status, answer = sent(client, headers={"Authorization": "Bearer secret"})
    assert status == 409 and "--log FILE" in answer["detail"]


def test_pages_batches_and_carts_give_the_recommenders_lists(client, model):
    pages = [items(client.get("/recommend", user="7", k=40, offset=offset)) for offset in (0, 40, 80, 900)]
    assert sum(pages, []) == model.recommend(["7"], k=120)["item"].tolist()
    body = {"queries": [{"history": ["100"]}, {"user": 7, "history": [100]}], "k": 3, "deny": ["102"]}
    answer = client.send("POST", "/recommend/batch", json.dumps(body))[1]
    assert answer["lists"] == [client.post(**query, k=3, deny=["102"])[1] for query in body["queries"]]
    assert items(client.get("/bought-with", item=[100, 51])) == model.bought_with([100, 51])["item"].tolist()


@pytest.mark.parametrize("flags", [[], ["--access-log-ids"]])
def test_metrics_count_the_work_and_only_a_flag_puts_ids_in_the_access_log(log, flags):
    access = log.with_name("access.log")
    with served(log.parent, "--log", log, "--access-log", access, *flags) as client:
        for user in ("7", "7", "alice"):
            client.get("/recommend", user=user)
        client.get("/users/bob")
        sent(client, *[{"user": "carol", "item": "1"}] * 3)
        text = client.get("/metrics")[1]
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    values = {
        (sample.name.removeprefix("hgrec_"), *sample.labels.values()): sample.value for sample in samples
    }
    assert values["requests_total", "/recommend", "200"] == values["request_seconds_count", "/recommend"] == 3
    counted = ("lists_total", "fallback_lists_total", "events_total", "duplicate_events_total")
    assert [values[name,] for name in counted] == [3, 1, 1, 2]
    assert values["model_age_seconds",] == pytest.approx(time.time() - PAST["time"].max().timestamp(), abs=60)
    lines = access.read_text().splitlines()
    assert [line.split()[1:4] for line in lines[2:4]] == [
        ["GET", "/recommend", "200"],
        ["GET", "other", "404"],
    ]
    assert re.findall("alice|bob|carol", text + access.read_text()) == ["alice"] * len(flags)


@pytest.mark.slow
def test_no_acknowledged_event_is_lost_or_doubled_by_kills(log):
    """A request that got no answer is sent again after the restart, as a client would."""
    numbers, acknowledged, unanswered = itertools.count(), [], []

    def stream(client):
        with suppress(OSError, http.client.HTTPException):
            while True:
                try:
                    events = unanswered.pop()
                except IndexError:
                    events = [{"user": f"u{n % 9}", "item": f"i{n}"} for n in itertools.islice(numbers, 5)]
                try:
                    assert sent(client, *events)[0] == 200
                except BaseException:
                    unanswered.append(events)
                    raise
                acknowledged.extend(event["item"] for event in events)

    command = [sys.executable, "-m", "hgrec_jax", "serve", log.parent, "--port", "0", "--log", log]
    for count in np.cumsum(np.random.default_rng(0).integers(100, 400, size=4)):
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            client = Client(int(process.stderr.readline().rpartition(":")[2]))
            threads = [threading.Thread(target=stream, args=(client,)) for _ in range(4)]
            try:
                for thread in threads:
                    thread.start()
                wait_until(lambda count=count: len(acknowledged) > count)
            finally:
                process.kill()
            for thread in threads:
                thread.join()
        with log.open("a") as file:
            file.write("u1,cut short,20")
    with served(log.parent, "--log", log) as client:
        for events in unanswered:
            assert sent(client, *events)[0] == 200
            acknowledged.extend(event["item"] for event in events)
    assert sorted(pd.read_csv(log)["item"]) == sorted(acknowledged) == sorted(set(acknowledged))
