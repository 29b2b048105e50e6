"""HGCL against dense float64 NumPy, written from the equations in docs/hgcl.md."""

import jax
import numpy as np
import pytest
from dense import degrees, leaky, linear, sigmoid, softmax, symmetric, unit
from fitted import RELATIONS, Fitted, interaction_matrix, shapes_in, small_frame, small_log
from scipy.special import erf
from small_models import paper_or_plus

import hgrec_jax as hg
from hgrec_jax.models.transforms.hidden_targets import without_targets


def links(train, name):
    """The whole node × node matrix of a relation, with its self loops."""
    ids = train.user_ids if name == "friends" else train.item_ids
    first, second = (ids[:, None] == RELATIONS[name].astype(str).to_numpy()[:, n] for n in (0, 1))
    if name != "categories":
        return np.minimum(first @ second.T + second @ first.T + np.eye(len(ids)), 1)
    member = 1.0 * (first @ (RELATIONS[name].to_numpy()[:, 1:] == np.array([["a", "b", "c"]])))
    return member @ degrees(member.T, -1) @ member.T + np.diag(member.sum(1) == 0)


class Reference:
    def __init__(self, model, p, train, names):
        self.model, self.p, matrix = model, p, interaction_matrix(train)
        self.links = [
            [links(train, n) for n in names if (n == "friends") == users] for users in (True, False)
        ]
        a, main = symmetric(matrix), [p["users"], p["items"]]
        sides = [n for n in (0, 1) if self.links[n]]
        other = {n: main[n] * sigmoid(linear(p[f"gates_{n}"]["linear"], main[n])) for n in sides}
        mains, others = [[x] for x in main], {n: [other[n]] for n in sides}
        for _ in range(model.layers):
            main = [a @ main[1], a.T @ main[0]]
            mains = [[*layers, unit(x)] for layers, x in zip(mains, main, strict=True)]
            for n in sides:
                layer = np.mean([symmetric(m) for m in self.links[n]], axis=0) @ other[n]
                others[n].append(unit(layer))
                main[n] = other[n] = (main[n] + layer) / 2
        self.main = [np.mean(layers, axis=0) for layers in mains]
        self.auxiliary = {n: np.mean(others[n], axis=0) for n in sides}
        self.transformed = {
            n: self.transform(n, (matrix.T if n else matrix) @ self.main[1 - n]) for n in sides
        }
        self.final = [
            0.8 * self.main[n] + 0.2 * self.transformed[n] if n in sides else self.main[n] for n in (0, 1)
        ]

    def transform(self, n, neighbors):
        auxiliary = self.auxiliary[n]
        if not self.model.meta_network:
            return auxiliary
        p = self.p[f"meta_{n}"]
        knowledge = linear(p["knowledge"], np.hstack([auxiliary, self.main[n], neighbors]))

        def matrices(name):
            outputs = unit(linear(p[f"{name}_output"], leaky(linear(p[f"{name}_hidden"], knowledge), 0.25)))
            return (outputs + outputs.mean(0)).reshape(len(outputs), self.model.rank, -1)

        low = np.einsum("nd,nrd->nr", auxiliary, softmax(matrices("down"), 2))
        low = low * (1 + erf(low / 2**0.5)) / 2 if self.model.gelu else low
        return auxiliary + np.einsum("nr,nrd->nd", low, softmax(matrices("up"), 1))

    def scores(self, user, history):
        users, items = self.final
        vector = users[user] if user >= 0 else items[history].mean(0)
        return self.model.score_scale * items @ vector


@pytest.mark.parametrize(
    ("fields", "names"),
    [
        ({}, ["friends", "categories"]),
        ({"gelu": False, "layers": 1, "score_scale": 4.0, "sample": 5}, ["related_items", "categories"]),
        ({"meta_network": False}, ["friends"]),
    ],
    ids=str,
)
@pytest.mark.slow
def test_scores_and_loss_terms_match_the_equations(fields, names):
    model, as_plus = paper_or_plus("HGCL", dim=6, **fields)
    run = Fitted(model, small_log(relations=names), losses={"rank": hg.losses.bpr})
    reference, batch = Reference(as_plus, run.numpy_params, run.train, names), run.batch
    queries = [(0, [3, 1]), (5, [2]), (-1, [5, 6, 7])]
    run.assert_scores(queries, [reference.scores(*query) for query in queries])

    norms = [(x**2).sum(1) for x in reference.final]
    by_row = norms[0][batch.owners] + norms[1][batch.targets] + norms[1][batch.negatives.items].mean(1)
    margins, summaries = run.margins(lambda row: reference.scores(*row[:2])), []
    expected = {"rank": np.logaddexp(0, -margins).mean(), "l2": by_row[batch.valid].mean()}
    for n in reference.auxiliary:
        listed = (batch.targets if n else batch.owners)[batch.valid]
        room = min(len(batch.valid), len(reference.main[n]), as_plus.sample or 99)
        nodes = list(dict.fromkeys(listed))[:room]
        views = unit(reference.main[n][nodes])
        chances = softmax(views @ unit(reference.transformed[n][nodes]).T / 0.6).diagonal()
        expected["item_contrast" if n else "user_contrast"] = -np.log(chances).mean()
        means = np.mean([degrees(m, -1) @ m for m in reference.links[n]], axis=0) @ reference.auxiliary[n]
        summary = unit(means[nodes].mean(0))
        # With no random key, the shuffle reverses the padded rows and the columns.
        rows = range(room - len(nodes), len(nodes))
        summaries += [(views[row] - views[room - 1 - row, ::-1]) @ summary for row in rows]
    run.assert_terms(**expected, summary=np.logaddexp(0, -np.array(summaries)).mean())


@pytest.mark.slow
def test_no_gradient_flows_into_the_meta_knowledge():
    run = Fitted(hg.models.HGCL(dim=6), small_log())
    own = run.model.apply(run.params, run.graphs, method="encode").auxiliary["users"]

    def matrices(views):
        inputs = views, own._replace(view=views, neighbors=views), None
        return run.model.apply(run.params, method=lambda model: sum(model.meta["users"](*inputs)).sum())

    assert not np.any(jax.grad(matrices)(own.view))


@pytest.mark.slow
def test_hidden_targets_leave_the_graph_and_an_items_only_edge_is_no_example():
    run = Fitted(hg.models.HGCL(dim=4), small_log(items=60), batch_size=8, hide_targets=True)
    whole, batch = interaction_matrix(run.train), run.batch
    examples = np.zeros((run.train.n_users, run.train.n_items))
    examples[tuple(run.objective.sampler.pairs.T)] = 1
    assert (whole.sum(0) == 1).any()
    np.testing.assert_array_equal(examples, whole * (whole.sum(0) > 1))

    whole[batch.owners[batch.valid], batch.targets[batch.valid]] = 0
    graph = without_targets(run.graphs, jax.device_put(batch))["interactions"]
    np.testing.assert_array_equal(hg.graphs.propagate(graph, np.eye(run.train.n_items)), whole)


@pytest.mark.slow
def test_the_item_graph_of_a_category_is_never_formed():
    frame = small_frame(items=120, events=400)
    log = hg.with_relations(hg.read_interactions(frame), categories=frame[["item"]].assign(category="all"))
    run = Fitted(hg.models.HGCL(dim=4, rank=1), log)
    shapes = shapes_in(jax.grad(lambda params: sum(run.terms(params).values())), run.params)
    assert (run.train.n_items, 4) in shapes and max(map(np.prod, shapes)) < run.train.n_items**2 / 4


@pytest.mark.parametrize("fields", [{}, {"user_graph": False}])
def test_a_log_with_no_relation_to_use_gets_a_message(fields):
    log = small_log(relations=["friends"] if fields else [])
    with pytest.raises(hg.HgrecError, match="HGCL needs friends, categories or related items"):
        hg.train_and_eval({"data": hg.split(log), "model": hg.models.HGCL(**fields)})
