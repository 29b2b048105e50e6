"""The real server on loopback: files that change under it, careless requests and stalled connections."""

import gc
import http.client
import os
import socket
import time
from contextlib import closing

import jax.extend.backend
import pytest
import uvicorn
from servers import items, served, wait_until

import hgrec_jax as hg
from hgrec_jax.server import listening, service, watching


@pytest.fixture(scope="module")
def models(ring_events):
    data = hg.split(hg.read_interactions(ring_events))
    kinds = {"ItemKNN": hg.models.ItemKNN(), "Popularity": hg.models.Popularity()}
    return {
        name: hg.train_and_eval({"data": data, "model": model}).recommender for name, model in kinds.items()
    }


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, models):
    monkeypatch.setattr(service, "_SECONDS_BETWEEN_LOOKS", 0.02)
    models["ItemKNN"].save(tmp_path)


def listed(client):
    return set(items(client.post(history=["000"], k=30)))


def health(client):
    return client.get("/health")[1]


@pytest.mark.slow
def test_a_deny_file_lifts_nothing_until_it_is_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(watching, "_SECONDS_TO_SETTLE", 10**6)
    (deny := tmp_path / "deny.txt").write_text("001\n002\n")
    with served(tmp_path, "--deny", deny) as client, deny.open("w") as file:
        wait_until(lambda: health(client)["stale"])
        assert not listed(client) & {"001", "002"}
        print("003", file=file, flush=True)
        wait_until(lambda: "003" not in listed(client))
        assert not listed(client) & {"001", "002"}

        print("002", file=file, flush=True)
        monkeypatch.setattr(watching, "_SECONDS_TO_SETTLE", 0.5)
        wait_until(lambda: "001" in listed(client))
        assert not listed(client) & {"002", "003"}

        deny.write_text("\n")
        wait_until(lambda: health(client)["stale"])
        time.sleep(1)
        assert not listed(client) & {"002", "003"}
        deny.write_text("item\n")
        wait_until(lambda: listed(client) >= {"002", "003"})


@pytest.mark.parametrize(("text", "is_stale"), [("gone\n", False), ('a,"b\n1,2\n', True), ("", True)])
@pytest.mark.slow
def test_no_deny_file_holds_up_a_new_model(tmp_path, models, text, is_stale):
    (deny := tmp_path / "deny.txt").write_text("001\n")
    with served(tmp_path, "--deny", deny) as client:
        deny.write_text(text)
        models["Popularity"].save(tmp_path)
        wait_until(lambda: health(client)["model"] == "Popularity" and health(client)["stale"] == is_stale)
        assert "001" not in listed(client)


@pytest.mark.slow
def test_a_swap_frees_the_old_models_programs(tmp_path, ring_events, caplog):
    def programs():
        gc.collect()
        return len(jax.extend.backend.get_backend().live_executables())

    smaller = []
    for last in ("027", "026", "025"):
        data = hg.split(hg.read_interactions(ring_events[ring_events["item"] <= last]))
        smaller.append(hg.train_and_eval({"data": data, "model": hg.models.ItemKNN()}).recommender)
    jax.clear_caches()
    with served(tmp_path) as client:
        of_one_model = programs()
        for model in smaller:
            model.save(tmp_path)
            wait_until(lambda model=model: len(listed(client)) == len(model.items) - 1)
        wait_until(lambda: programs() <= of_one_model)
        jax.config.update("jax_log_compiles", True)  # for the server's threads too
        try:
            assert listed(client) and items(client.get("/similar", item="001"))
        finally:
            jax.config.update("jax_log_compiles", False)
    assert "Compiling" not in caplog.text


def test_a_group_lifts_no_denial_of_a_user(tmp_path):
    (tmp_path / "deny.csv").write_text("user,item\nu0,008\nweb,009\n")
    with served(tmp_path, "--deny-each", tmp_path / "deny.csv") as client:
        assert set(items(client.get("/recommend", user="u0", group="web", k=30))) & {"008", "009", "010"} == {
            "010"
        }
        assert client.get("/recommend", user="u0", group="")[0] == 422


@pytest.mark.slow
def test_a_rollback_reaches_a_running_server(tmp_path, ring_events, hgrec):
    ring_events.to_csv(tmp_path / "events.csv", index=False)
    hgrec(f"train {tmp_path}/events.csv --model popularity --out {tmp_path}")
    with served(tmp_path) as client:
        assert health(client)["model"] == "Popularity"
        hgrec(f"rollback {tmp_path}")
        wait_until(lambda: health(client)["model"] == "ItemKNN")


def test_a_parameter_that_would_not_be_used_is_an_error(tmp_path):
    with served(tmp_path) as client:
        for method, path, body, cause in (
            ("POST", "/recommend?deny=001", "{}", "'deny' is in the address"),
            ("POST", "/recommend", '{"deny": ["001"], "deny": []}', "'deny' is given 2 times"),
            ("POST", "/recommend", '{"history": ["001,002"]}', "seems to hold several"),
            ("GET", "/recommend?user=u1&deny=001,002", None, "seems to hold several"),
            ("GET", "/recommend?user=u1&deny=%5B%22001%22%5D", None, "seems to hold several"),
            ("GET", "/recommend?user=u1&user=u2", None, "'user' is given 2 times"),
            ("GET", "/recommend?user=u1,u2", None, "seems to hold several"),
            ("GET", "/recommend?user=u1", '{"deny": ["001"]}', "does not read a body"),
            ("GET", "/similar?item=001&k=3&k=4", None, "'k' is given 2 times"),
            ("GET", "/similar?item=001&user=u1", None, "user"),
            ("GET", "/recommend?user=u1&group=north", None, "groups need lists by group"),
        ):
            status, answer = client.send(method, path, body)
            assert status == 422 and cause in answer["detail"], path
        assert client.get("/recommend", user="u1", deny=["001", "gone, too"])[0] == 200


@pytest.mark.slow
def test_a_stalled_connection_is_closed_and_an_idle_one_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(listening, "_SECONDS_FOR_A_REQUEST", 0.5)
    head = b"POST /recommend HTTP/1.1\r\nHost: localhost\r\n"
    with served(tmp_path) as client, closing(http.client.HTTPConnection("127.0.0.1", client.port)) as idle:
        idle.request("HEAD", "/health")
        assert (response := idle.getresponse()).status == 200 and response.read() == b""
        for sent in (b"", head, head + b"Content-Length: 9\r\n\r\n{"):
            with socket.create_connection(("127.0.0.1", client.port), timeout=60) as stalled:
                stalled.sendall(sent)
                assert stalled.recv(1) == b""
        idle.request("GET", "/health")
        assert idle.getresponse().status == 200


def test_what_a_deployment_expects(tmp_path, monkeypatch):
    configs, make = [], uvicorn.Config
    monkeypatch.setattr(uvicorn, "Config", lambda *app, **own: configs.append(own) or make(*app, **own))
    monkeypatch.setenv("HGREC_TOKEN", "secret\n")
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if "PREALLOCATE" not in k})
    with served(tmp_path) as client:
        assert client.get("/similar", {"Authorization": "Bearer secret"}, item="001")[0] == 200
    assert configs[0]["timeout_keep_alive"] > 60 and os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
