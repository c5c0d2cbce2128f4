import json
import pickle
import shutil
import subprocess
import sys
import uuid

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

from raygraph import Graph, RaygraphError
from raygraph.store.arrays import read_array, write_array
from raygraph.store.columns import Column, Values
from raygraph.store.graph import GraphStore
from raygraph.store.graph_writer import Adjacency, Edges, GraphWriter, Nodes
from raygraph.store.location import Location
from raygraph.store.workspace import temporary_workspace
from tests.graphs import numbered_data, stored_edges, whole

SHARD = "nodes/0/part-00001/1.arrow"


@pytest.fixture
def folder(numbered, tmp_path):
    return shutil.copytree(numbered.path, tmp_path / "graph")


def edit_manifest(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@given(
    array=arrays.array_shapes(min_side=0).flatmap(
        lambda shape: arrays.arrays(
            arrays.boolean_dtypes()
            | arrays.integer_dtypes(endianness="=")
            | arrays.floating_dtypes(endianness="="),
            (shape[0], *(side + 1 for side in shape[1:])),
        )
    )
)
def test_an_array_comes_back_whole_and_read_only(tmp_path_factory, array):
    path = tmp_path_factory.mktemp("array") / "array.arrow"
    mapped = read_array(Location.of(path), write_array(path, array))
    np.testing.assert_array_equal(mapped, array, strict=True)
    assert not mapped.flags.writeable


def test_the_format_holds_several_types_and_any_partition_map(tmp_path):
    def column(name, *values):
        return Column.whole(name, np.array(values), name)

    def adjacency(size, src, dst):
        return Adjacency(count=3, size=size, src=column("", *src).read, dst=column("", *dst).read)

    with temporary_workspace() as workspace:
        writer = GraphWriter(Location.of(tmp_path), workspace)
        users = Values.of(pa.array([*"abc"]))
        writer.add_nodes(Nodes(name="user", ids=users, columns=[column("age", 30, 40, 50)]))
        writer.add_nodes(Nodes(name="item", ids=Values.of(pa.array([7, 8]))))
        bought = Edges(
            key=("user", "buys", "item"),
            incoming=adjacency((3, 2), [2, 0, 1], [0, 1, 1]),
            origin=column("", 0, 1, 2),
            reversed=column("", False, False, False).read,
            columns=[column("time", 2**60, 5, 6)],
        )
        writer.add_edges(bought)
        writer.add_union(adjacency((5, 5), [2, 0, 1], [3, 4, 4]), column("", 0, 1, 2))
        writer.finish(
            tmp_path, 3, {"user": np.array([2, 0, 2]).take, "item": np.array([1, 0]).take}
        )

    store = GraphStore(Location.of(tmp_path))
    (user, item), (buys,) = store.node_types, store.edge_types
    assert (user.name, item.count, buys.src, buys.dst) == ("user", 2, "user", "item")
    assert whole(store, user, "age").tolist() == [30, 40, 50]
    assert [store.shard(buys, "time", k).tolist() for k in range(3)] == [[5, 6], [2**60], []]
    with pytest.raises(RaygraphError, match="could be the node type to predict"):
        _ = store.nodes


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda folder: shutil.rmtree(folder), "does not exist"),
        (lambda folder: (folder / "manifest.json").unlink(), "half-written"),
        (lambda folder: (folder / "manifest.json").write_text('{"format": "ray'), "half-written"),
        (lambda folder: (folder / SHARD).unlink(), f"{SHARD} is missing"),
        (lambda folder: (folder / SHARD).write_bytes(b"ARROW1"), f"{SHARD} has 6 bytes"),
        (lambda folder: edit_manifest(folder, version=99), "version 99.* Upgrade"),
        (lambda folder: edit_manifest(folder, num_partitions=2), "does not match its fingerprint"),
    ],
)
def test_a_damaged_store_does_not_open(folder, harm, message):
    harm(folder)
    with pytest.raises(RaygraphError, match=message):
        Graph.open(folder)


def test_a_store_that_is_replaced_while_open_is_noticed(folder):
    sent_to_a_worker = pickle.loads(pickle.dumps(Graph.open(folder)))._store
    data = numbered_data()
    data.x += 1
    Graph.from_pyg(data, folder, partitions=3, overwrite=True)
    with pytest.raises(RaygraphError, match="replaced or altered"):
        sent_to_a_worker.shard(sent_to_a_worker.nodes, "x", 0)


def test_a_pickled_graph_carries_no_arrays(numbered):
    size = len(pickle.dumps(Graph.open(numbered.path)))
    numbered._store.topology()
    assert len(pickle.dumps(numbered)) == pytest.approx(size, abs=200)


@pytest.mark.parametrize("scheme", ["file", "fsspec+memory"])
def test_a_uri_works_as_a_folder(numbered, tmp_path, scheme):
    uri = f"{scheme}://{tmp_path}/{uuid.uuid4()}"
    Graph.from_pyg(numbered_data(), uri, partitions=5)
    with pytest.raises(RaygraphError, match="already holds a graph store"):
        Graph.from_pyg(numbered_data(), uri)
    Graph.from_pyg(numbered_data(), uri, partitions=3, overwrite=True)
    store = Graph.open(uri)._store
    assert store.fingerprint == numbered._store.fingerprint
    assert stored_edges(store) == stored_edges(numbered._store)
    assert not any("part-00004" in name for name in store.location.listing(recursive=True))


def test_reading_rows_loads_no_pandas(numbered):
    code = (
        "import sys, numpy; from raygraph.store import graph, location;"
        "store = graph.GraphStore(location.Location.of(sys.argv[1]));"
        "store.read(0, store.nodes, 'x', numpy.arange(1)); print('pandas' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, numbered.path]).strip() == b"False"
