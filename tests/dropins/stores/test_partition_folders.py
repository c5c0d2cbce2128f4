import pickle

import pytest
import torch
import torch_geometric.distributed as pyg
from torch_geometric.loader import ClusterData

from raygraph import Graph, LocalFeatureStore, LocalGraphStore, Partitioner, RaygraphError
from tests.graphs import CITES, WROTE, numbered_data, stored_edges, typed_data, write_table


def timed(data, level):
    for store in data.node_stores if level == "node" else data.edge_stores:
        count = store.num_nodes if level == "node" else store.num_edges
        store["time" if level == "node" else "edge_time"] = torch.arange(count) * 7 % 11
    return data


def by_group(data):
    if hasattr(data, "node_types"):
        return dict(data.node_items()), dict(data.edge_items())
    return {None: data}, {None: data}


@pytest.fixture(params=["raygraph", "pyg"])
def write(request, tmp_path, monkeypatch):
    # PyG's METIS is a compiled extra. Everything else is its own code.
    monkeypatch.setattr(
        ClusterData, "_metis", lambda self, _, count: torch.arange(count) % self.num_parts
    )

    def run(data, num_parts):
        kind = Partitioner if request.param == "raygraph" else pyg.Partitioner
        kind(data, num_parts, str(tmp_path / "parts")).generate_partition()
        return tmp_path / "parts"

    return run


@pytest.mark.parametrize("level", ["node", "edge"])
@pytest.mark.parametrize("make", [numbered_data, typed_data])
def test_every_row_and_edge_is_in_its_owners_part(write, make, level):
    data = timed(make(), level)
    if make is typed_data:  # PyG writes features only if the types that have any agree in width.
        data["author"].x = data["author"].x.float().repeat(1, 10)
    root, (nodes, edges), seen = write(data, 3), by_group(data), 0
    for pid in range(3):
        features, graph = (
            kind.from_partition(root, pid) for kind in (LocalFeatureStore, LocalGraphStore)
        )
        assert (features.num_partitions, features.partition_idx, graph.is_sorted) == (3, pid, True)
        for group, own in nodes.items():
            ids = features.get_global_id(group)
            owners = graph.get_partition_ids_from_nids(torch.arange(own.num_nodes), group)
            assert sorted(ids.tolist()) == (owners == pid).nonzero().view(-1).tolist()
            if "x" in own:
                rows = features.lookup_features(ids, input_type=group).wait()
                assert torch.equal(rows[:, :2].float(), own.x[ids, :2].float())
            elif len(ids):
                assert features.get_tensor(group, "x") is None
            if level == "node":
                assert torch.equal(
                    features.get_tensor_from_global_id(group, "time", ids), own.time[ids]
                )
        for key, own in edges.items():
            ids, (src, dst) = graph.get_edge_id(key, "coo"), graph.get_edge_index(key, "coo")
            assert torch.equal(torch.stack([src, dst]), own.edge_index[:, ids])
            assert (graph.get_partition_ids_from_eids(ids, key) == pid).all()
            when = nodes[key and key[0]].time[src] if level == "node" else own.edge_time[ids]
            assert ((dst * 11 + when).diff() >= 0).all()
            for name in {"edge_attr", "edge_time"} & set(own.keys()):
                found = features.lookup_features(ids, False, key, attr_name=name).wait()
                assert torch.equal(found, own[name][ids])
            seen += len(ids)
    assert seen == data.num_edges


@pytest.mark.parametrize("make", [numbered_data, typed_data])
def test_pyg_loads_ours(make, tmp_path):
    data = make()
    Partitioner(data, 3, tmp_path).generate_partition()
    (nodes, edges), rows, links = by_group(data), 0, 0
    for pid in range(3):
        features = pyg.LocalFeatureStore.from_partition(tmp_path, pid)
        graph = pyg.LocalGraphStore.from_partition(tmp_path, pid)
        offsets = dict(zip(nodes, graph.meta["node_offset"] or [0], strict=True))
        for attr in features.get_all_tensor_attrs():
            if attr.attr_name == "x":
                ids = features.get_global_id(attr.group_name) - offsets[attr.group_name]
                torch.testing.assert_close(features.get_tensor(attr), nodes[attr.group_name].x[ids])
                rows += len(ids)
        links += sum(graph.get_edge_index(key, "coo").size(1) for key in edges)
    assert (rows, links) == (sum(len(s.x) for s in nodes.values() if "x" in s), data.num_edges)


@pytest.mark.parametrize("num_parts", [1, 100])
def test_types_keep_their_width_and_dtype_in_any_number_of_parts(tmp_path, num_parts):
    Partitioner(typed_data(), num_parts, tmp_path).generate_partition()
    last = LocalFeatureStore.from_partition(tmp_path, num_parts - 1)
    x = last.lookup_features([], input_type="author").wait()
    assert (x.shape, x.dtype) == ((0, 2), torch.float16)


def test_a_folder_with_code_or_without_its_meta_is_refused(tmp_path):
    Partitioner(numbered_data(), 2, tmp_path).generate_partition()
    torch.save({"global_id": pickle.PickleError()}, tmp_path / "part_0/node_feats.pt")
    with pytest.raises(RaygraphError, match="holds more than tensors"):
        LocalFeatureStore.from_partition(tmp_path, 0)
    with pytest.raises(RaygraphError, match="has no partition 2"):
        LocalGraphStore.from_partition(tmp_path, 2)
    (tmp_path / "META.json").unlink()
    with pytest.raises(RaygraphError, match="half-written"):
        LocalGraphStore.from_partition(tmp_path, 1)


def test_a_folder_imports_with_its_partitions_and_a_table_of_labels(write, tmp_path, command):
    data = numbered_data()
    root = write(data, 3)
    labels = write_table(tmp_path / "y.csv", "id,label,split\n9,b,train\n2,a,val\n")
    command("import", "--pyg-partitions", root, "--nodes", labels, "--out", tmp_path / "graph")
    store = Graph.open(tmp_path / "graph")._store
    assert store.whole(store.nodes, "x").tolist() == data.x.tolist()
    assert sorted(stored_edges(store)) == sorted(map(tuple, data.edge_index.t().tolist()))
    assert store.whole(store.edges, "edge_attr").tolist() == [list(e) for e in stored_edges(store)]
    assert store.placement(store.nodes)[0].tolist() == torch.load(root / "node_map.pt").tolist()
    assert store.target(store.nodes)[:10].tolist() == [-1, -1, 0, *[-1] * 6, 1]
    assert [store.split(store.nodes, name).tolist() for name in ("train", "val")] == [[9], [2]]


def test_a_heterogeneous_folder_imports_as_the_data_does(tmp_path):
    Partitioner(data := typed_data(), 2, tmp_path / "parts").generate_partition()
    found = Graph.from_partitions(tmp_path / "parts", tmp_path / "a")._store
    expected = Graph.from_pyg(data, tmp_path / "b")._store
    assert found.topology_digest == expected.topology_digest
    for ours, theirs in zip(found.row_types, expected.row_types, strict=True):
        assert ours.attributes == theirs.attributes
        assert bool(ours.attributes) == (ours.key in ("paper", "author", WROTE, CITES))
        for attribute in ours.attributes:
            assert (
                found.whole(ours, attribute.name) == expected.whole(theirs, attribute.name)
            ).all()
