"""The real server on loopback: its lists, its limits, and a model that is replaced under it."""

import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from servers import items, served, wait_until

import hgrec_jax as hg
from hgrec_jax.server import service

STORED = Path(__file__).parents[1] / "stored/format_1"
ODD_ID = "<script>=1+1 é"


@pytest.mark.slow
@pytest.mark.parametrize(
    "file", [*sorted(STORED.glob("*.npz")), STORED / "blend"], ids=lambda file: file.stem
)
def test_concurrent_lists_equal_the_command_lines_and_compile_nothing(file, hgrec, caplog):
    def printed(flags):
        table = pd.read_csv(io.StringIO(hgrec(f"recommend {file} -k 7 {flags}").out), dtype=str)
        return [rows for _, rows in table.groupby("query", sort=False)]

    users = [*map(str, range(12)), "stranger"]
    with served(file) as client:
        calls = [lambda user=user: client.get("/recommend", user=user, k=7) for user in users]
        calls.append(lambda: client.post(history=[3, "4", "gone"], k=7, because=True))
        calls.append(lambda: client.get("/similar", item="3", k=7))
        with ThreadPoolExecutor(8) as pool:
            jax.config.update("jax_log_compiles", True)  # for the server's threads too
            try:
                answers = [calls[0](), *pool.map(lambda call: call(), calls[1:])]
            finally:
                jax.config.update("jax_log_compiles", False)
    assert "Compiling" not in caplog.text
    expected = printed(f"--users {','.join(users)}") + printed("--history 3,4,gone")
    expected += printed("--similar-to 3")
    for answer, rows in zip(answers, expected, strict=True):
        assert items(answer) == rows["item"].tolist()
        found = pd.DataFrame(answer[1]["items"])
        assert found["source"].tolist() == rows["source"].tolist()
        np.testing.assert_allclose(found["score"], rows["score"].astype(float), 1e-4, 1e-5)


@pytest.fixture(scope="module")
def shop(tmp_path_factory, ring_events):
    folder = tmp_path_factory.mktemp("shop")
    events = ring_events.replace({"item": {"029": ODD_ID}})
    table = pd.DataFrame({"item": sorted(set(events["item"])), "price": range(30), "kind": list("abc") * 10})
    data = hg.split(hg.with_items(hg.read_interactions(events), table))
    for name in ("ItemKNN", "Popularity"):
        hg.train_and_eval({"data": data, "model": getattr(hg.models, name)()}, folder / name)
    (folder / "stock.csv").write_text("store,item\nnorth,010\nnorth,011\nsouth,012\n")
    (folder / "stores.csv").write_text("user,store\nu0,north\nu4,south\n")
    return folder


@pytest.fixture(scope="module")
def client(shop):
    with served(shop / "ItemKNN", "--log", shop / "live.csv") as client:
        yield client


@pytest.fixture(scope="module")
def stores(shop):
    with served(
        shop / "ItemKNN", "--allow-each", shop / "stock.csv", "--groups", shop / "stores.csv"
    ) as client:
        yield client


def test_a_requests_rules_give_the_recommenders_list(client, shop):
    rules = {"where": ["price>=9", "kind!=b"], "deny": ["020", "gone"], "columns": ["kind"], "because": True}
    expected = hg.load(shop / "ItemKNN").recommend(["u2"], most_per={"kind": 2}, **rules)
    by_address = client.get("/recommend", user="u2", most_per="kind=2", **rules)
    assert by_address == client.post(user="u2", most_per=["kind=2"], **rules)
    assert by_address[1]["items"] == expected.drop(columns=["query", "rank"]).to_dict("records")
    assert len(expected) == 4 and items(client.post(history=["028"], allow=[ODD_ID])) == [ODD_ID]


def test_a_store_has_its_own_list(stores):
    assert sorted(items(stores.get("/recommend", user="u0"))) == ["010", "011"]
    assert items(stores.get("/recommend", user="u0", group="south")) == ["012"]
    for asked, cause in (
        ({"history": ["001"], "group": "west"}, "no allow list for 'west'"),
        ({"history": ["001"]}, "no allow list for a query that is in no group"),
        ({"user": "u1"}, "no allow list"),
        ({"user": "u0", "allow": ["gone"]}, "no item to allow is known"),
    ):
        status, answer = stores.post(**asked)
        assert status == 422 and cause in answer["detail"]


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        ('{"k": 101}', {}, 422, "k: Input should be less than or equal to 100"),
        (json.dumps({"history": ["001"] * 1001}), {}, 422, "at most 1000 items"),
        ('{"histroy": []}', {}, 422, "histroy"),
        ('{"history": ["\\ud800"], "\\ud800": 1}', {}, 422, "body"),
        ('{"where": ["colour=red"]}', {}, 422, "unknown column"),
        ('{"history": [', {}, 422, "JSON"),
        ("[" * 100_000, {}, 400, "parsing"),
        (None, {"Content-Length": str(2**20 + 1)}, 413, "larger than 1,048,576 bytes"),
        ([b" " * 2**20, b"{}"], {}, 413, "larger than"),
        ("{}", {"Host": "elsewhere.invalid"}, 403, "only to localhost"),
    ],
    ids=range(10),
)
def test_a_bad_request_is_told_its_cause(client, body, headers, status, cause):
    found, answer = client.send("POST", "/recommend", body, headers)
    assert found == status and cause in answer["detail"]


def test_no_request_made_from_the_openapi_page_gets_a_500(client):
    page, rng = client.get("/openapi.json")[1], np.random.default_rng(0)
    texts = [
        "",
        "u1",
        "003",
        "kind",
        "kind=a",
        "kind=0",
        "kind=2",
        "price<x",
        "price>1e999",
        "=",
        "\0",
        ODD_ID,
    ]
    wrong = [None, -1, 10**30, 1.5, float("nan"), True, {}, [[]], "x" * 1001, *texts]

    def pick(options):
        return options[rng.integers(len(options))]

    def value(schema):
        if rng.random() < 0.1:
            return pick(wrong)
        if "$ref" in schema:
            return some(page["components"]["schemas"][schema["$ref"].rpartition("/")[2]]["properties"])
        if "anyOf" in schema:
            return value(pick(schema["anyOf"]))
        if schema["type"] == "array":
            return [value(schema["items"]) for _ in range(rng.integers(3))]
        ends = [int(schema.get(end, 7)) for end in ("minimum", "maximum")]
        return pick(
            {"string": texts, "integer": ends, "boolean": [True, False], "null": [None]}[schema["type"]]
        )

    def some(fields):
        needed = ("user", "item", "events", "queries")
        return {name: value(own) for name, own in fields.items() if name in needed or rng.random() < 0.3}

    statuses = []
    for path, verbs in [*page["paths"].items()] * 50:
        for method, about in verbs.items():
            if method == "post":
                body = value(about["requestBody"]["content"]["application/json"]["schema"])
                statuses.append(client.send("POST", path, json.dumps(body))[0])
            else:
                fields = {own["name"]: own["schema"] for own in about.get("parameters", [])}
                statuses.append(client.get(path, **some(fields))[0])
    assert set(statuses) == {200, 422} and statuses.count(200) > 150


def test_waiting_requests_share_a_call_and_too_many_are_refused(client, monkeypatch):
    sizes, answer = [], service.best_together
    monkeypatch.setattr(service, "best_together", lambda own: sizes.append(len(own)) or answer(own))
    body = json.dumps({"queries": [{"user": "u1"}] * 40})
    assert client.send("POST", "/recommend/batch", body)[0] == 200 and sizes == [32, 8]
    monkeypatch.setattr(service, "MOST_WAITING", 3)
    status, refusal = client.send("POST", "/recommend/batch", body)
    assert status == 503 and "try again" in refusal["detail"] and items(client.post(user="u1"))


@pytest.mark.slow
def test_a_replaced_model_is_picked_up_with_no_failed_request_and_a_bad_one_is_not(shop, tmp_path):
    old, new = (hg.load(shop / name) for name in ("ItemKNN", "Popularity"))
    expected, seen = [own.recommend(["u1"])["item"].tolist() for own in (old, new)], []
    old.save(tmp_path)

    def ask():
        seen.append(expected.index(items(client.get("/recommend", user="u1"))))
        return client.get("/health")[1]

    with served(tmp_path) as client:
        (tmp_path / "model.npz").write_bytes((tmp_path / "model.npz").read_bytes()[:2000])
        wait_until(lambda: ask()["stale"])
        assert set(seen) == {0} and str(tmp_path) not in str(ask())
        shutil.copy(shop / "Popularity/model.npz", tmp_path)
        wait_until(lambda: ask()["model"] == "Popularity")
        assert not ask()["stale"] and seen == sorted(seen) and seen[-1] == 1


def test_a_token_guards_the_lists_but_not_health(shop, monkeypatch):
    monkeypatch.setenv("HGREC_TOKEN", "secret")
    with served(shop / "ItemKNN") as client:
        given = [
            {},
            {"Authorization": "Bearer é"},
            {"Authorization": "Bearer secret", "Host": "shop.invalid"},
        ]
        assert [client.get("/similar", headers, item="001")[0] for headers in given] == [401, 401, 200]
        assert (client.post()[0], client.get("/health")[0]) == (401, 200)


def test_it_does_not_start_unguarded_on_another_address_or_on_a_port_in_use(
    shop, client, refusal, monkeypatch
):
    assert "cannot listen" in refusal(f"serve {shop}/ItemKNN --port {client.port}")
    monkeypatch.setattr("hgrec_jax.server.listening._bound", lambda *_: pytest.fail("it would have listened"))
    assert "HGREC_TOKEN" in refusal(f"serve {shop}/ItemKNN --host 0.0.0.0")
