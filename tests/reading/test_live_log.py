"""A server's log, read alone and beside a shop's own export."""

import pandas as pd
import pytest

import hgrec_jax as hg
from hgrec_jax.data.raw_events import RawEvents
from hgrec_jax.reading.live_log import HEADER, lines_of
from hgrec_jax.server.event_log import EventLog

APRIL = pd.Timestamp("2024-04-01").value // 1000


@pytest.fixture
def live(tmp_path):
    events = RawEvents.of_likes(["7", "new", "7"], ["c", "a", "c"], [APRIL, APRIL + 1, APRIL])
    (tmp_path / "live.log").write_bytes(HEADER + lines_of(events, APRIL) + b"7,b,2024-0")
    return tmp_path / "live.log"


def test_odd_ids_come_back_exactly_and_none_is_a_formula(tmp_path):
    ids = ["=1+1", "'=1", "-5", "-a", "@x", 'a"b', "a,b", "x;=1", "NA", "007", "é ü", "'"]
    (tmp_path / "log").write_bytes(HEADER + lines_of(RawEvents.of_likes(ids, ids, range(len(ids))), APRIL))
    frame = hg.read_interactions(tmp_path / "log").to_frame().sort_values("time")
    assert frame["user"].tolist() == frame["item"].tolist() == ids
    cells = pd.read_csv(tmp_path / "log", dtype=str, keep_default_na=False)["item"]
    assert cells[cells.str.match("[=+@-]")].tolist() == ["-5"]


@pytest.mark.parametrize(
    ("export", "options", "count"),
    [
        (
            "Kunde;Artikel;Datum\n7.0;a;25.03.2024\n7.0;c;01.04.2024\n",
            {"user": "Kunde", "item": "Artikel", "time": "Datum"},
            3,
        ),
        ("user,item,time,cart,w,rating\n7,a,2024-03-25,x,2,5\n", {"basket": "cart", "weight": "w"}, 3),
        ("session,item,time\n7,a,2024-03-25\n", {}, 3),
        (
            "user,session,item,time,event\n7,s,a,2024-03-25,buy\n7,s,b,2024-03-25,view\n",
            {"keep_events": ["buy"]},
            3,
        ),
        ("user,item\n7,a\n", {}, 3),
        ("user,item,step\n7,a,5\n", {"order": "step"}, 3),
    ],
    ids=range(6),
)
def test_it_joins_an_export_of_any_layout_and_each_event_counts_once(live, tmp_path, export, options, count):
    (tmp_path / "export.csv").write_text(export)
    log = hg.read_interactions([live, tmp_path / "export.csv"], **options)
    assert len(log) == count and log.item_ids[log.items].tolist() == ["a", "c", "a"]
    assert log.users.tolist() == [0, 0, 1]
    assert log.read_as == hg.read_interactions(tmp_path / "export.csv", **options).read_as


def test_a_last_event_with_no_line_break_is_read_and_a_server_keeps_it(tmp_path):
    whole = HEADER + lines_of(RawEvents.of_likes(["7", "8"], ["a", "b"], [APRIL, APRIL]), APRIL)
    (log := tmp_path / "log").write_bytes(whole[:-1])
    assert len(hg.read_interactions(log)) == 2
    EventLog(log).close()
    assert log.read_bytes() == whole
    log.write_bytes(whole[:-2])
    assert len(hg.read_interactions(log)) == 1


def test_one_with_no_events_yet_adds_none_and_a_broken_line_is_named(live, tmp_path):
    (tmp_path / "empty").write_bytes(HEADER)
    assert len(hg.read_interactions([live, tmp_path / "empty"])) == 2
    live.write_bytes(live.read_bytes() + b"\n")
    with pytest.raises(hg.HgrecError, match="live.log has a broken line"):
        hg.read_interactions(live)


def test_a_purchase_that_the_export_takes_back_stays_so(live, tmp_path, ring_events):
    rows = [("7", "c", "2024-04-01", 1), ("7", "c", "2024-04-02", -1), ("8", "c", "2024-04-03", 1)]
    export = pd.DataFrame(rows, columns=["user", "item", "time", "quantity"]).astype(
        {"time": "datetime64[us]"}
    )
    others = ring_events.assign(quantity=1, time=ring_events["time"] + pd.Timedelta(days=87))
    pd.concat([others, export]).to_csv(tmp_path / "export.csv", index=False)
    assert "7" not in hg.read_interactions([tmp_path / "export.csv", live]).user_ids
    data = hg.split(hg.read_interactions(tmp_path / "export.csv"))
    model = hg.train_and_eval({"data": data, "model": hg.models.Popularity()}).recommender
    assert set(model.with_events(live).users) - set(model.users) == {"new"}

    live.write_bytes(HEADER)
    assert model.with_events(live).users == model.users
    with pytest.raises(hg.HgrecError, match="has no events"):
        hg.read_interactions(live)


def test_its_users_are_sessions_to_a_model_of_sessions(live, ring_events):
    data = hg.split(hg.read_interactions(ring_events.rename(columns={"user": "session"})))
    model = hg.train_and_eval({"data": data, "model": hg.models.Popularity()}).recommender
    live.write_bytes(
        HEADER + lines_of(RawEvents.of_likes(["s"] * 2, ["001", "002"], [APRIL, APRIL + 1]), APRIL)
    )
    assert hg.evaluate(model, live).targets["item"].tolist() == ["002"]
