import tracemalloc

import pytest
import torch

from raygraph import LocalFeatureStore, LocalGraphStore, RaygraphError

IDS, X = torch.tensor([1, 3, 5]), torch.tensor([[10], [30], [50]])


@pytest.fixture
def store():
    return LocalFeatureStore.from_data(IDS, X)


def test_rows_keep_their_order_and_repeats(store):
    index = torch.tensor([5, 1, 5])
    assert store.get_tensor_from_global_id(None, "x", index).tolist() == [[50], [10], [50]]
    assert store.lookup_features(index).wait().tolist() == [[50], [10], [50]]
    assert store.get_tensor(None, "x") is X
    assert store.get_tensor(None, "x", torch.tensor([2])).tolist() == [[50]]


@pytest.mark.parametrize("unknown", [0, 2, -1, 6, 1 << 40])
def test_an_unknown_id_is_named(store, unknown):
    with pytest.raises(RaygraphError, match=f"Unknown id {unknown}:"):
        store.get_tensor_from_global_id(None, "x", torch.tensor([3, unknown]))
    with pytest.raises(RaygraphError, match=f"Unknown id {unknown}:"):
        store.lookup_features(torch.tensor([unknown]))


def test_ids_can_be_removed(store):
    assert [store.remove_global_id(group) for group in ("absent", None, None)] == [
        False,
        True,
        False,
    ]
    assert store.get_global_id(None) is None
    with pytest.raises(RaygraphError, match="has no global ids"):
        store.get_tensor_from_global_id(None, "x", IDS)


@pytest.mark.parametrize("shape", [(3,), (3, 2), (3, 2, 2)])
@pytest.mark.parametrize("index", [[], torch.tensor([]), torch.tensor([3, 1], dtype=torch.int32)])
def test_any_shape_and_any_list_of_ids(shape, index):
    x = torch.rand(shape)
    found = LocalFeatureStore.from_data(IDS, x).lookup_features(index).wait()
    assert torch.equal(found, x[[1, 0][: len(index)]])


@pytest.mark.parametrize("large", [10**7, 2**61])
def test_memory_follows_the_local_ids(large):
    tracemalloc.start()
    store = LocalFeatureStore.from_data(torch.tensor([large]), X[:1])
    found = store.lookup_features([large]).wait()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (found.tolist(), peak < 100_000) == ([[10]], True)


def test_ids_that_do_not_fit_the_rows_are_refused(store):
    with pytest.raises(RaygraphError, match="the id 3 more than once"):
        LocalFeatureStore.from_data(torch.tensor([3, 1, 3]), X)
    with pytest.raises(RaygraphError, match=r"shape \[3, 1\], but there are 2 ids"):
        LocalFeatureStore.from_data(IDS[:2], X)
    with pytest.raises(ValueError, match="'edge_id' is needed"):
        LocalFeatureStore.from_data(IDS, edge_attr=X)
    store.num_partitions, store.node_feat_pb = 2, torch.tensor([1, 0, 7, 0, 1, 0])
    with pytest.raises(RaygraphError, match="gives id 2 to partition 7"):
        store.lookup_features([2])
    with pytest.raises(RaygraphError, match=r"Id 4 is in partition 1.*serve_features"):
        store.lookup_features([1, 4])


def test_heterogeneous_groups_in_the_order_of_insertion():
    key = "a", "to", "b"
    store = LocalFeatureStore.from_hetero_data(
        {"b": IDS, "a": IDS + 1}, {"b": X, "a": -X}, None, {key: IDS}, {key: 2 * X}
    )
    assert [store.key(attr) for attr in store.get_all_tensor_attrs()] == [
        ("b", "x"),
        ("a", "x"),
        (key, "edge_attr"),
    ]
    assert store.has_edge_attr()
    assert store.lookup_features([2], input_type="a").wait().tolist() == [[-10]]
    assert store.lookup_features([3], False, key).wait().tolist() == [[60]]


def test_a_graph_store_sorts_by_destination_and_keeps_ids():
    edges = torch.tensor([[0, 2, 1], [2, 0, 0]])
    store = LocalGraphStore.from_data(IDS, edges, 3)
    assert store.get_edge_index(None, "coo").tolist() == [[1, 2, 0], [0, 0, 2]]
    assert store.get_edge_id(None, "coo").tolist() == [5, 3, 1]
    assert store.csc()[1].tolist() == [0, 2, 2, 3]
    assert [store.remove_edge_id(None, "coo") for _ in range(2)] == [True, False]
    with pytest.raises(RaygraphError, match="not sorted by destination"):
        LocalGraphStore.from_data(IDS, edges, 3, is_sorted=True)
