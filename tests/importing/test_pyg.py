import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from raygraph import Graph, RaygraphError
from tests.graphs import SPLITS, numbered_data, stored_edges, whole

EDGES = torch.tensor([[0, 1], [1, 0]])


def test_everything_is_kept_as_given(numbered):
    data, store = numbered_data(), numbered._store
    origin, turned = store.origin(store.edges)
    assert sorted(origin) == list(range(data.num_edges))
    assert not turned.any()
    assert stored_edges(store) == list(map(tuple, data.edge_index.t()[origin.copy()].tolist()))
    assert np.array_equal(whole(store, store.edges, "edge_attr"), data.edge_attr.numpy()[origin])
    for name in ("x", "odd"):
        np.testing.assert_array_equal(whole(store, store.nodes, name), data[name], strict=True)
    assert np.array_equal(store.target(store.nodes), data.y)
    for name, members in SPLITS.items():
        assert store.split(store.nodes, name).tolist() == list(members)
    assert store.directed


def test_classes_keep_their_numbers_and_negative_ones_are_unlabelled(tmp_path):
    y, mask = torch.tensor([[3], [-100], [1]]), torch.ones(3, dtype=torch.bool)
    graph = Graph.from_pyg(Data(edge_index=EDGES, y=y, train_mask=mask, num_nodes=3), tmp_path)
    store = graph._store
    assert (graph.classes, store.target(store.nodes).tolist()) == ([0, 1, 2, 3], [3, -1, 1])
    assert store.labelled(store.nodes, "train").tolist() == [0, 2]
    assert not store.directed


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.tensor([[0.0, 0], [0, torch.nan]])}, r"data.x\[1\] holds nan"),
        ({"edge_index": torch.tensor([[0], [2]])}, "edge_index holds node 2"),
        ({"edge_index": None}, "no edge_index"),
        ({"y": torch.tensor([1])}, r"data.y has shape \[1\]"),
        ({"train_mask": torch.tensor([1, 0])}, "train_mask must hold booleans"),
        ({"train_mask": torch.ones(2, 3, dtype=torch.bool)}, r"not bool in shape \[2, 3\]"),
        ({"test_idx": torch.tensor([-1])}, "test_idx holds node -1"),
    ],
)
def test_bad_data_is_named_and_leaves_nothing(tmp_path, change, message):
    data = Data(**{"x": torch.ones(2, 2), "edge_index": EDGES, **change})
    with pytest.raises(RaygraphError, match=message):
        Graph.from_pyg(data, tmp_path / "graph")
    assert list(tmp_path.iterdir()) == []


def test_another_kind_of_object_is_refused(tmp_path):
    with pytest.raises(RaygraphError, match="not dict"):
        Graph.from_pyg({}, tmp_path)
