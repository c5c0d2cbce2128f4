"""Newer tables beside those that were trained on."""

import numpy as np
import pytest

from raygraph import Graph
from raygraph.errors import InputError
from tests.tasks.labels.accounts import accounts
from tests.tasks.labels.parts import ratings
from tests.tasks.recordings.signals import river

NODES, EDGES = accounts()


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    return Graph.from_tables(*accounts(600), tmp_path_factory.mktemp("graph"), encode="auto")


@pytest.mark.parametrize(
    ("column", "values", "cause"),
    [
        ("age", NODES.age * 100, "it runs from"),
        ("age", np.nan, "100% of it is empty"),
        ("shop", None, "100% of it is empty"),
        ("shop", NODES.shop.map({"north": "N", "south": "S", "west": "W"}), "and have 0%"),
    ],
)
def test_a_broken_column_stops_until_it_is_accepted(earlier, tmp_path, column, values, cause):
    nodes = NODES.assign(**{column: values})
    with pytest.raises(InputError, match=f'"{column}" is not what was trained on: .*{cause}'):
        Graph.from_tables(nodes, EDGES, tmp_path / "graph", like=earlier)
    assert not (tmp_path / "graph").exists()
    graph = Graph.from_tables(nodes, EDGES, tmp_path / "graph", like=earlier, accept=[column])
    assert graph.num_nodes == 900


def test_the_largest_shifts_are_listed_in_order(earlier, tmp_path, capsys):
    nodes = NODES.assign(age=NODES.age + 200, shop="north")
    Graph.from_tables(nodes, EDGES, tmp_path / "graph", like=earlier)
    (line,) = (line for line in capsys.readouterr().err.splitlines() if "largest shifts" in line)
    assert 0 < line.index('"shop" by') < line.index('"age" by 2')
    assert "noise" not in line


def test_more_of_the_same_is_no_shift_in_any_order_or_format(earlier, tmp_path, capsys):
    NODES.sort_values("age").iloc[:, ::-1].to_csv(file := tmp_path / "nodes.csv", index=False)
    assert Graph.from_tables(file, EDGES, tmp_path / "graph", like=earlier).num_nodes == 900
    assert "shifts" not in capsys.readouterr().err


@pytest.mark.parametrize(("column", "factor"), [("amount", 1000), ("kind", 2)])
@pytest.mark.parametrize("label", [None, "good"])
def test_the_columns_of_edges_are_compared(tmp_path, column, factor, label):
    edges, how = ratings().assign(kind=[*"abc"] * 400), {"edge_label": label, "encode": "auto"}
    nodes = None if label else {"id": range(60), "label": [0, 1] * 30}
    edges = edges.assign(kind=edges.kind + "_kind")
    earlier = Graph.from_tables(nodes, edges, tmp_path / "earlier", **how)
    edges[column] *= factor
    with pytest.raises(InputError, match=f'"{column}" is not what was trained on'):
        Graph.from_tables(nodes, edges, tmp_path / "graph", like=earlier)
    Graph.from_tables(nodes, edges, tmp_path / "graph", like=earlier, accept=[column])


def test_a_recording_is_compared_as_a_whole(tmp_path):
    signal = river(300)
    earlier, sensors = (
        Graph.from_tables(None, None, tmp_path / "a", signal=signal),
        signal.columns[1:],
    )
    Graph.from_tables(
        None, None, tmp_path / "b", signal=signal.assign(**{sensors[0]: np.nan}), like=earlier
    )
    signal[sensors] += 1000
    with pytest.raises(InputError, match='"value" is not what was trained on'):
        Graph.from_tables(None, None, tmp_path / "c", signal=signal, like=earlier)
    Graph.from_tables(None, None, tmp_path / "c", signal=signal, like=earlier, accept=["value"])
