"""Which of an import's tables has the labels: the nodes', the graphs' or the edges'."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from raygraph.errors import InputError
from raygraph.importing.given import Given
from raygraph.importing.options import NONE, TableOptions
from raygraph.store.recipe import Recipe
from raygraph.store.schema import PLAIN_EDGES, PLAIN_NODES, EdgeKey
from raygraph.store.tasks import EDGES, GRAPHS, LINK

Tables = tuple[dict[str, Given], dict[EdgeKey, Given]]


def plain_tables(
    nodes: Any, edges: Any, graphs: Any, options: TableOptions, like: Recipe | None
) -> Tables:
    """Without a schema, the flags about labels are for the table that has those."""
    earlier = like.asked if like else None
    of_edges = options.edge_label is not None or earlier == EDGES
    if not (of_edges or graphs is not None or earlier == GRAPHS):
        return {PLAIN_NODES: Given(nodes, options)}, {PLAIN_EDGES: Given(edges, options)}
    if options.task == LINK or (of_edges and (graphs is not None or options.label)):
        raise InputError(
            "A job predicts one thing: nodes with --label, edges with --edge-label, graphs with "
            "--graphs, or new links with --task link."
        )
    if nodes is None and not of_edges:
        raise InputError('--graphs needs --nodes, a table whose column "graph" names each one\'s.')
    none = None if nodes is None else NONE
    of_nodes = replace(options, label=none, split=none, task=None, edge_label=None)
    asked = replace(options, id="id", features=None, attributes=None)
    if nodes is None:
        of_nodes, asked = (
            replace(of_nodes, features=None),
            replace(asked, features=options.features),
        )
    tables = {PLAIN_NODES: Given(nodes, of_nodes)}
    if of_edges:
        return tables, {PLAIN_EDGES: Given(edges, asked)}
    tables[GRAPHS] = Given(graphs, TableOptions() if graphs is None else asked, is_asked=True)
    return tables, {PLAIN_EDGES: Given(edges, of_nodes)}


def with_labelled_edges(
    nodes: Mapping[str, Given], edges: Mapping[EdgeKey, Given], like: Recipe | None
) -> Tables:
    """Marks the edge table that has labels, if one does."""
    keys = [key for key, given in edges.items() if given.options.edge_label]
    if like is not None and like.asked == EDGES:
        keys = [tuple(like.nodes[EDGES]["key"])]
        if list(edges) == [PLAIN_EDGES] != keys and all(n.source is None for n in nodes.values()):
            nodes, edges = {}, dict.fromkeys(keys, edges[PLAIN_EDGES])
    if len(keys) > 1:
        raise InputError(f'Only one edge table can have a "label", and {keys} each have one.')
    if not keys and any(given.options.edge_time for given in edges.values()):
        raise InputError("At import, --edge-time goes with --edge-label. For links, train with it.")
    if keys and EDGES in nodes:
        raise InputError(f'Predicting edges needs the name "{EDGES}". Rename that node table.')
    marked = {
        key: replace(
            given,
            options=replace(given.options, label=given.options.edge_label),
            time=given.time or given.options.edge_time,
            is_asked=True,
        )
        for key, given in edges.items()
        if key in keys
    }
    return dict(nodes), {**edges, **marked}
