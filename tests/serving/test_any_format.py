"""One random item table in each format. Under random rules, the lists are those of a plain Python filter."""

import json
import operator
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from fitted import small_frame

import hgrec_jax as hg

N_ITEMS, USERS = 40, ["0", "1", "2"]
TAGS, BRANDS = ["new", "Sale", "adult", "a b", "café"], ["Acme, Inc.", "Zed, Inc.", "007", "7", "a=b"]
ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@pytest.fixture(scope="module")
def model():
    data = hg.split(hg.read_interactions(small_frame(users=30, items=N_ITEMS, events=600)))
    return hg.train_and_eval({"data": data, "model": hg.models.ItemKNN()}).recommender


def random_table(rng):
    """It lacks some items, and has some blanks."""
    size = N_ITEMS - 4
    table = {
        "item": rng.permutation(N_ITEMS)[:size].tolist(),
        "tags": [rng.permutation(TAGS)[: rng.integers(4)].tolist() for _ in range(size)],
        "brand": rng.choice(BRANDS, size).tolist(),
        "price": rng.choice([4.99, 20, 1299, 2150.5], size).tolist(),
        "kilos": rng.choice([1.299, 2.125, 20], size).tolist(),
        "in_stock": (rng.random(size) < 0.7).tolist(),
        "expires": list(pd.Timestamp("2024-03-13") + pd.to_timedelta(rng.integers(4, size=size) * 11, "D")),
    }
    for name in ("brand", "price", "in_stock", "expires"):
        table[name][rng.integers(size)] = None
    return pd.DataFrame(table, dtype=object)


def spelled(table, **spellings):
    return table.assign(**{name: table[name].map(how, na_action="ignore") for name, how in spellings.items()})


def formats(table, folder):
    """Each source, with what its owner would say of it."""
    american = spelled(
        table,
        tags=", ".join,
        price="${:,.2f}".format,
        in_stock=lambda value: "Yes" if value else "No",
        expires=lambda day: day.strftime("%m/%d/%Y"),
    )
    german = spelled(
        table,
        tags="|".join,
        price=lambda value: f"{value:,.2f} €".translate(str.maketrans(".,", ",.")),
        kilos=lambda value: f"{value:g}".replace(".", ","),
        in_stock=lambda value: "WAHR" if value else "FALSCH",
        expires=lambda day: day.strftime("%d.%m.%Y"),
    )
    table.to_csv(folder / "pandas.csv")
    american.to_csv(folder / "american.csv", index=False, na_rep="NULL")
    german.to_csv(folder / "german.csv", index=False, sep=";", encoding="cp1252")
    table.to_parquet(folder / "table.parquet")
    table.to_json(folder / "table.jsonl", orient="records", lines=True, date_format="iso")
    spelled(table, tags=json.dumps).to_excel(folder / "table.xlsx", index=False)
    return {
        "frame": (table, {}),
        "typed frame": (table.infer_objects(), {}),
        **{name: (folder / name, {"decimal": "."}) for name in ("pandas.csv", "american.csv")},
        "german.csv": (folder / "german.csv", {"decimal": ",", "encoding": "cp1252"}),
        **{name: (folder / name, {}) for name in ("table.parquet", "table.jsonl", "table.xlsx")},
    }


def random_rules(table, rng):
    conditions = []
    for name in rng.permutation(table.columns[1:])[: rng.integers(1, 3)]:
        value = rng.choice(TAGS) if name == "tags" else rng.choice(table[name].dropna())
        signs = ["=", "!=", *(ORDERS if name in ("price", "kilos", "expires") else ())]
        conditions.append((name, str(rng.choice(signs)), value))
    caps = {
        str(name): int(rng.integers(1, 4)) for name in rng.permutation(table.columns[1:])[: rng.integers(3)]
    }
    return conditions, caps


def values_of(cell):
    return cell if isinstance(cell, list) else [] if cell is None else [cell]


def by_hand(ranking, rows, conditions, caps, k):
    def meets(row, name, sign, value):
        if sign in ORDERS:
            return row[name] is not None and ORDERS[sign](row[name], value)
        return (value in values_of(row[name])) == (sign == "=")

    chosen, counts = [], Counter()
    for item in ranking:
        if item in rows and all(meets(rows[item], *condition) for condition in conditions):
            used = [(name, value) for name in caps for value in values_of(rows[item][name])]
            if all(counts[key] < caps[key[0]] for key in used):
                chosen.append(item)
                counts.update(used)
    return chosen[:k]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_the_lists_are_a_plain_filters(model, seed, tmp_path):
    rng = np.random.default_rng(seed)
    table = random_table(rng)
    rows = {str(row["item"]): row for row in table.to_dict("records")}
    rankings = model.recommend(USERS, k=N_ITEMS).groupby("query")["item"].agg(list)
    shops = {
        name: model.with_items(source, **told) for name, (source, told) in formats(table, tmp_path).items()
    }
    for _ in range(12):
        conditions, caps = random_rules(table, rng)
        expected = [item for user in USERS for item in by_hand(rankings[user], rows, conditions, caps, 6)]
        where = [f"{name}{sign}{value}" for name, sign, value in conditions]
        for name, shop in shops.items():
            found = shop.recommend(USERS, k=6, where=where, most_per=caps)["item"].tolist()
            assert found == expected, (name, where, caps)
