"""The trees' table against brute force, and the trees against scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingRegressor

from raygraph import Graph
from raygraph.api.setup import Setup
from raygraph.inference import incoming
from raygraph.inference.known import KnownLabels
from raygraph.inference.nearby import outputs_near
from raygraph.inference.view import GraphView
from raygraph.learners.trees.aggregates import Aggregates
from raygraph.learners.trees.booster import _forest_of
from raygraph.runtime.local import MappedFeatures
from tests.graphs import typed_data
from tests.learners.transfers import imported, transfers


def table_of(graph, y=None):
    """The rows of all nodes, if the training nodes had the classes `y`."""
    signature = Setup.of(graph._store, {"model": "trees"}, 1).task.signature
    store = graph._store.focused(signature.node_type)
    train, view = store.labelled(store.nodes, "train"), GraphView(store, MappedFeatures(store))
    y = store.target(store.nodes)[train] if y is None else y
    known = KnownLabels.of(train, y, signature.num_outputs, are_classes=True)
    aggregates = Aggregates(signature, view, known, {}, 2)
    blocks = outputs_near(aggregates, view, np.arange(store.nodes.count))
    table = np.vstack([block.values for block in blocks])
    assert table.shape[1] == aggregates.width
    return table


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    plain = imported(tmp_path_factory.mktemp("plain"), *transfers(40))
    return plain, Graph.from_pyg(typed_data(), tmp_path_factory.mktemp("typed"))


def test_a_row_has_what_lies_within_two_hops(graphs, monkeypatch):
    monkeypatch.setattr(incoming, "_EDGES_PER_CHUNK", 7)
    nodes, edges = transfers(40)
    nodes, table = nodes.set_index("id"), table_of(graphs[0])
    centre = np.median(pd.concat([edges, edges[edges.src != edges.dst]]).amount)
    spread = (pd.concat([edges, edges[edges.src != edges.dst]]).amount - centre).abs().mean()

    def neighbours(name):
        both = [*edges.src[edges.dst == name], *edges.dst[edges.src == name]]
        return [other for other in both if other != name]

    def side(rows):
        amounts = (rows.amount - centre) / spread
        found = [rows.amount.sum() / spread, amounts.mean(), amounts.std(ddof=0)]
        found = np.nan_to_num([*found, amounts.min(), amounts.max()])
        return [len(rows), *found, *((rows.way == way).sum() for way in ("card", "cash", "wire"))]

    def structure(name):
        sent = edges[(edges.src == name) & (edges.dst != name)]
        values = np.array(side(edges[edges.dst == name]) + side(sent))
        return np.sign(values) * np.log1p(abs(values))

    def labels(name):
        near = nodes.loc[neighbours(name)]
        known = near.label[near.split == "train"]
        return np.array([*((known == c).sum() for c in graphs[0].classes), len(known)]) / len(near)

    def vote(mean):
        return [*(mean[:-1] / (mean[-1] or 1)), mean[-1]]

    for row, name in list(enumerate(nodes.index))[3::5]:  # Validation nodes read all folds.
        ages, near = nodes.age[neighbours(name)], neighbours(name)
        further = [[*structure(other), nodes.age[neighbours(other)].mean()] for other in near]
        expected = [nodes.age[name], *structure(name), ages.mean(), ages.min(), ages.max()]
        expected += [*np.mean(further, 0), *vote(labels(name))]
        expected += vote(np.mean([labels(other) for other in near], 0))
        np.testing.assert_allclose(table[row], expected, atol=1e-5)


@settings(max_examples=20)
@given(which=st.integers(0, 1), place=st.integers(0, 15), seed=st.integers(0, 99))
def test_no_bit_of_a_row_depends_on_the_nodes_own_label(graphs, which, place, seed):
    store = graphs[which]._store
    train = store.labelled(store.nodes, "train")
    y = np.random.default_rng(seed).integers(2, size=len(train))
    before = table_of(graphs[which], y)
    y[place] = 1 - y[place]
    after = table_of(graphs[which], y)
    assert before[train[place]].tobytes() == after[train[place]].tobytes()
    assert (before != after).any()


def test_the_stored_trees_are_those_that_were_fitted():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 5)).astype(np.float32).round(1)
    model = HistGradientBoostingRegressor(max_iter=20).fit(x, x[:, 0] * x[:, 3])
    forest = _forest_of([tree.nodes for (tree,) in model._predictors])
    found = forest.predict(x) + model._baseline_prediction.item()
    np.testing.assert_allclose(found, model.predict(x), rtol=1e-12)
    assert forest.is_sound(5)
    assert not forest.is_sound(3)
    assert not forest._replace(children=forest.children * 0).is_sound(5)
