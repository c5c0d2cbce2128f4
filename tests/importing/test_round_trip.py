"""Random tables, from import to batches and back to their ids."""

import csv
import gzip
import io
import lzma

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from raygraph import Graph, NodeWise
from raygraph.batching.executor import Threads
from raygraph.batching.plans import PlanRequest
from raygraph.batching.subgraphs import StoredSubgraphs
from raygraph.runtime.local import MappedFeatures
from raygraph.store.arrays import flat_arrow
from raygraph.store.location import Location
from raygraph.streaming.batch import to_batch
from raygraph.streaming.contents import Contents
from raygraph.streaming.joining import JoinFeatures
from tests.graphs import stored_edges

AWKWARD = [
    "007",
    "7",
    "7.0",
    "1" * 21,
    str(2**53 + 1),
    "NA",
    "null",
    "東京",
    "a,b",
    'q"',
    "#tag",
    "a\nb",
    "a;b",
]
IDS = st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=9, unique=True) | st.lists(
    st.sampled_from(AWKWARD), min_size=1, unique=True
)


@settings(max_examples=10)
@given(IDS, st.sampled_from(",;\t"), st.sampled_from(["utf-8", "utf-16"]), st.data())
def test_every_value_comes_back_under_its_id(tmp_path_factory, ids, delimiter, encoding, data):
    folder, node = tmp_path_factory.mktemp("tables"), st.sampled_from(ids)
    nodes = [
        (id, place + 0.5, data.draw(st.sampled_from(["a", "b", ""])))
        for place, id in enumerate(ids)
    ]
    pairs = data.draw(st.lists(st.tuples(node, node), max_size=12))
    edges = [(*pair, 2**60 + place) for place, pair in enumerate(pairs)]
    for name, rows in (
        ("nodes", [("id", "v", "label"), *nodes]),
        ("edges", [("src", "dst", "t"), *edges]),
    ):
        with (folder / name).open("w", encoding=encoding, newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows(rows)
    graph = Graph.from_tables(
        folder / "nodes", folder / "edges", folder / "graph", directed=True, partitions=1
    )

    store, names = graph._store, [str(id) for id in graph.node_ids.to_pylist()]
    request = PlanRequest.of(store, NodeWise(eval_batch_size=3, eps=1e-6), "all")
    plan = request.build(Threads(store.topology(), 1), Location.of(folder))
    contents = Contents.select(store, None, gcn_norm=False)
    join = JoinFeatures(store, StoredSubgraphs(store, plan), MappedFeatures(store), contents)
    found_nodes, found_edges = [], set()
    for arrays in join(0, range(len(plan))):
        flat = {name: flat_arrow(values).to_numpy() for name, values in arrays.items()}
        batch = to_batch(contents, join.completed(flat))
        own, classes = np.array(names)[batch.n_id.numpy()], [*graph.classes, ""]
        found_nodes += [
            (own[i], batch.x[i].item(), classes[batch.y[i]]) for i in range(batch.batch_size)
        ]
        if edges:
            found_edges |= set(zip(*own[batch.edge_index.numpy()], batch.t.tolist(), strict=True))
    assert sorted(found_nodes) == sorted((str(id), *rest) for id, *rest in nodes)
    assert found_edges == {(str(u), str(v), t) for u, v, t in edges}


TEXT = st.text("ab é€,;|\t\"'#\\\n1.-", min_size=1, max_size=6).map(str.strip)
DIALECTS = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t|"),
        "lineterminator": st.sampled_from(["\n", "\r\n"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC, csv.QUOTE_ALL]),
    }
)
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
PACKING = st.sampled_from([bytes, gzip.compress, lzma.compress])
TITLES = st.sampled_from(["", "# A graph\n", "Export from the source, 3 May\n\n"])


@settings(max_examples=30)
@given(
    st.lists(st.tuples(TEXT, TEXT, st.integers(-999, 999)), min_size=1, max_size=8),
    st.permutations(range(3)),
    DIALECTS,
    st.tuples(ENCODINGS, PACKING, TITLES, st.booleans()),
)
def test_a_random_graph_comes_back_from_a_random_dialect(
    tmp_path_factory, rows, order, dialect, saving
):
    encoding, pack, title, decimal_comma = saving
    edges = {(f"n{src}", f"n{dst}", weight / 4) for src, dst, weight in rows}
    lines = [("Source", "TARGET", "w")]
    lines += [(u, v, str(w).replace(".", ",") if decimal_comma else w) for u, v, w in sorted(edges)]
    text = io.StringIO(newline="")
    csv.writer(text, **dialect).writerows([line[place] for place in order] for line in lines)
    file = tmp_path_factory.mktemp("dialect") / "edges"
    file.write_bytes(pack((title + text.getvalue()).encode(encoding)))

    store = Graph.from_tables(None, file, file.with_name("graph"), directed=True)._store
    ids, weights = store.ids(store.nodes).to_pylist(), store.whole(store.edges, "w")
    stored = [(ids[u], ids[v], w) for (u, v), w in zip(stored_edges(store), weights, strict=True)]
    assert sorted(stored) == sorted(edges)
