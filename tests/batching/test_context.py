"""Every output with an edge has a neighbour in its batch, however large the hubs."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data

import raygraph
from raygraph import BatchWise, Graph, IBMBNodeLoader, NodeWise
from raygraph.batching.batchwise import BatchWisePlanner
from raygraph.batching.executor import Threads
from raygraph.batching.journal import Journal
from raygraph.batching.nodewise import NodeWisePlanner
from tests.graphs import edge_lists, topology_of


@st.composite
def graphs_with_hubs(draw):
    """Directed, with loops, repeats, isolated nodes, and hubs that edges enter or leave."""
    num_nodes, src, dst = draw(edge_lists())
    for hub in draw(st.lists(st.integers(0, num_nodes - 1), max_size=3)):
        leaves = np.arange(num_nodes, num_nodes := num_nodes + draw(st.integers(1, 60)))
        ends = (leaves, np.full_like(leaves, hub))[:: draw(st.sampled_from([1, -1]))]
        src, dst = np.append(src, ends[0]), np.append(dst, ends[1])
    outputs = draw(st.sets(st.integers(0, num_nodes - 1), min_size=1))
    return num_nodes, src, dst, np.array(sorted(outputs))


def selections_checked(graph, planner):
    num_nodes, src, dst, outputs = graph
    executor = Threads(topology_of(num_nodes, src, dst), 1)
    selections = list(planner.select(executor, num_nodes, outputs, Journal()))
    for selection in selections:
        for node in selection.outputs:
            neighbors = set(src[dst == node]) - {node} or set(dst[src == node]) - {node}
            assert not neighbors or neighbors & {*selection.outputs, *selection.context}
    return selections


@given(graphs_with_hubs(), st.integers(1, 6), st.sampled_from([1e-4, 0.02, 1]))
def test_node_wise(graph, size, eps):
    settings = NodeWise(num_auxiliary_nodes=size, eps=eps, batch_size=1)
    planner = NodeWisePlanner.of(settings, training=True)
    for selection in selections_checked(graph, planner):
        assert len(set(selection.context)) == len(selection.context) <= size


@given(graphs_with_hubs(), st.sampled_from([None, 2, 7]), st.integers(0, 3))
def test_batch_wise(graph, max_nodes, iterations):
    settings = BatchWise(max_nodes=max_nodes, iterations=iterations, expand_ratio=1)
    sizes = graph[0], len(graph[3])
    planner = BatchWisePlanner.of(settings, *sizes, training=True)
    for selection in selections_checked(graph, planner):
        assert len(np.union1d(*selection)) <= (max_nodes or graph[0])


@pytest.fixture(scope="module")
def stars():
    """Four hubs that know the class of their 3,800 leaves each, and two isolated nodes."""
    leaves = torch.arange(4, 4 + 4 * 3800)
    edges = torch.stack([leaves, leaves % 4])
    count = len(leaves) + 6
    y = torch.arange(count) % 4
    y[:4] = -1
    ids = torch.arange(count)
    masks = {"train_mask": ids % 5 < 1, "val_mask": ids % 5 == 1, "test_mask": ids % 5 > 1}
    return Data(
        x=torch.eye(count, 4), y=y, edge_index=torch.cat([edges, edges.flip(0)], 1), **masks
    )


@pytest.mark.parametrize("batching", ["ibmb-node", "ibmb-batch"])
def test_one_hop_to_a_hub_is_learned(stars, tmp_path, batching):
    graph = Graph.from_pyg(stars, tmp_path / "graph")
    run = raygraph.train(graph, tmp_path / "run", batching=batching, hidden=16, layers=2, epochs=15)
    assert run.metrics["test_accuracy"] > 0.999


def test_plan_and_info_count_the_outputs_without_a_neighbour(stars, tmp_path, command, capsys):
    graph = Graph.from_pyg(stars, tmp_path)
    raygraph.Pipeline(graph).plan(["all"], runtime="local")
    assert "their batch: 2 (2 with none in the graph)" in capsys.readouterr().err
    command("plan", tmp_path, "--splits", "val", "--num-auxiliary-nodes", 0)
    plans = json.loads(command("info", tmp_path, "--json"))["plans"]
    counts = [(plan["outputs_without_neighbors"], plan["isolated_outputs"]) for plan in plans]
    assert counts == [(2, 2), (3040, 0)]
    assert "3,040 outputs without a neighbour" in command("info", tmp_path)


def test_the_drop_in_keeps_pygs_rule(stars):
    (batch,) = IBMBNodeLoader(stars, None, [4], 16, 1, alpha=0.25, eps=2e-4)
    assert batch.n_id.tolist() == [4]
