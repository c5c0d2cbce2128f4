"""A node keeps its split when rows are added, labelled or reordered."""

import numpy as np
import pytest

from raygraph import Graph, RaygraphError, train
from tests.graphs import write_table


def imported(out, ids, labels, **options):
    edges = {"src": [ids[0]], "dst": [ids[0]]}
    nodes = {"id": ids, "x": np.arange(len(ids)) % 7, "label": labels}
    return Graph.from_tables(nodes, edges, out, overwrite=True, **options)


def splits(graph):
    store, ids = graph._store, graph.node_ids.to_pylist()
    return {
        str(ids[row]): name for name in store.nodes.splits for row in store.split(store.nodes, name)
    }


@pytest.mark.parametrize("spelling", [int, "user-{}".format])
def test_rows_are_added_labelled_and_reordered(tmp_path, spelling):
    rng = np.random.default_rng(0)
    ids, labels = np.array([spelling(n) for n in range(3000)]), rng.integers(3, size=3000)
    before = splits(
        imported(tmp_path, ids[:2000], np.where(np.arange(2000) % 2, labels[:2000], np.nan))
    )
    order = rng.permutation(3000)
    after = splits(imported(tmp_path, ids[order], labels[order]))
    assert (len(before), len(after)) == (1000, 3000)
    assert before.items() <= after.items()
    assert np.unique([*after.values()], return_counts=True)[1] == pytest.approx(
        [600, 1800, 600], abs=70
    )


def test_the_type_of_the_ids_does_not_matter(tmp_path):
    ids, labels = np.arange(-100, 100), np.arange(200) % 2
    numbers = splits(imported(tmp_path, ids, labels))
    assert (
        numbers.items() <= splits(imported(tmp_path, [*map(str, ids), "x"], [*labels, 0])).items()
    )


@pytest.mark.parametrize("count", [10, 14, 25, 60])
def test_a_small_table_has_usable_parts_which_like_keeps(tmp_path, count):
    labels = np.arange(200) % 4 == 0
    for seed in range(4):
        small = imported(tmp_path / "small", np.arange(count), labels[:count], split_seed=seed)
        store = small._store
        for name in ("train", "val", "test"):
            own = labels[store.split(store.nodes, name)]
            assert (len(own) >= min(count // 5, 4), len(set(own))) == (True, 2)
    grown = imported(tmp_path / "grown", np.arange(200), labels, like=small)
    assert splits(small).items() <= splits(grown).items()


def test_a_graph_that_was_split_otherwise_gives_no_metrics(tmp_path):
    ids, labels = np.arange(100), np.arange(100) % 2
    run = train(imported(tmp_path / "a", ids, labels, split_seed=1), tmp_path / "run", epochs=1)
    for options, has_metrics in (({"like": run}, True), ({}, False)):
        newer = imported(tmp_path / "b", ids[::-1], labels[::-1], **options)
        assert ("test_accuracy" in run.predict(tmp_path / "out", graph=newer)) == has_metrics


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("0 1 0 0", 'validation nodes have no class but "0"'),
        ("1 1 0 1", 'training nodes have no class but "1"'),
        ("[a] [b] [] []", "validation nodes have no positive label"),
    ],
)
def test_a_part_with_one_answer_is_named_before_training(tmp_path, labels, message):
    rows = zip(labels.split(), ["train", "train", "val", "val"], strict=True)
    nodes = "id,label,split\n" + "".join(f"{n},{y},{split}\n" for n, (y, split) in enumerate(rows))
    graph = Graph.from_tables(
        write_table(tmp_path / "n", nodes), {"src": [0], "dst": [1]}, tmp_path / "g"
    )
    with pytest.raises(RaygraphError, match=message):
        train(graph, tmp_path / "run")
    assert not (tmp_path / "run").exists()
