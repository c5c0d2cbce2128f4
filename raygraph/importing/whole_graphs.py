"""Labelled graphs. Each is stored as a node, with an edge to it from each of its own nodes."""

import numpy as np

from raygraph.errors import InputError
from raygraph.importing.edges import EdgeInput
from raygraph.importing.ids import id_at
from raygraph.importing.leaks import LabelSample, check_columns
from raygraph.importing.node_features import Chosen
from raygraph.importing.opened import OpenedTables
from raygraph.importing.references import one_way_edges
from raygraph.progress import counted
from raygraph.store.columns import Column
from raygraph.store.schema import PART_OF, PLAIN_EDGES, PLAIN_NODES
from raygraph.store.tasks import GRAPHS


def membership(
    tables: OpenedTables, edges: EdgeInput, features: Chosen, label: Column | None
) -> EdgeInput:
    """Refuses an edge between two graphs, and a column of the nodes that gives `label` away."""
    table, ids, column = tables.nodes[PLAIN_NODES], tables.ids[GRAPHS], str(tables.graph_column)
    remedy = "Each node needs a graph, and each graph a row in --graphs."
    part_of = one_way_edges(table, column, (PLAIN_NODES, PART_OF, GRAPHS), ids, remedy)

    def check() -> None:
        graph_of = np.empty(table.num_rows, np.min_scalar_type(ids.count))
        for nodes, graphs in part_of.edges.arrays(["src", "dst"], 0, table.num_rows):
            graph_of[nodes] = graphs
        _check_within(tables, edges, graph_of)
        if label is not None:
            labels, first = LabelSample.sample(label, ids.count), np.full(ids.count, -1)
            first[graph_of] = np.arange(len(graph_of))
            check_columns(features, labels, first[labels.rows], " for its graph")

    table.workspace.run("Checking the graphs", check)
    return part_of


def _check_within(tables: OpenedTables, edges: EdgeInput, graph_of: np.ndarray) -> None:
    count, first = 0, (np.inf, 0, 0)
    for src, dst, tags in edges.edges.arrays(["src", "dst", "tag"], 0, edges.edges.count):
        if len(wrong := np.flatnonzero((graph_of[src] != graph_of[dst]) & (tags & 1 == 0))):
            at = wrong[tags[wrong].argmin()]
            count, first = count + len(wrong), min(first, (tags[at] >> 2, src[at], dst[at]))
    if count:
        nodes, column = tables.nodes[PLAIN_NODES], str(tables.graph_column)
        one, other = (id_at(nodes, column, int(node)) for node in first[1:])
        raise InputError(
            f"{tables.edges[PLAIN_EDGES].table.at(int(first[0]))}: this edge joins the graphs "
            f'"{one}" and "{other}" ({counted(count, "such edge")}). Remove it, or mend the nodes.'
        )
