"""The graphs that the planner sees: all types as one, and each linked pair in both directions."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from raygraph.importing.edges import EdgeInput
from raygraph.importing.sorting import Emit, SortedEdges, sort_edges
from raygraph.store.workspace import Workspace


def united(
    workspace: Workspace, types: Sequence[EdgeInput], counts: Mapping[str, int]
) -> SortedEdges:
    """Nodes are numbered one type after another. So are edges, and those numbers are the tags."""
    offsets = dict(zip(counts, np.cumsum([0, *counts.values()]), strict=False))

    def shifted(given: EdgeInput, first_edge: int, span: tuple[int, int], emit: Emit) -> None:
        edge = first_edge + span[0]
        for src, dst in given.edges.arrays(["src", "dst"], *span):
            ids = np.arange(edge, edge + len(src))
            emit(src + offsets[given.key[0]], dst + offsets[given.key[2]], ids)
            edge += len(src)

    sources, count, num_nodes = [], 0, sum(counts.values())
    for given in types:
        spans = given.edges.table.spans(["src", "dst"])
        sources += [partial(shifted, given, count, span) for span in spans]
        count += given.edges.count
    query = "FROM edges ORDER BY dst, src, tag"
    return sort_edges(workspace, sources, size=(num_nodes, num_nodes), count=count, query=query)


def symmetrized(workspace: Workspace, edges: SortedEdges) -> SortedEdges | None:
    """None if each edge has a reverse already, counting repeats."""

    def both_ways(span: tuple[int, int], emit: Emit) -> None:
        for src, dst in edges.arrays(["src", "dst"], *span):
            emit(src, dst, np.ones(len(src)))
            emit(dst, src, -np.ones(len(src)))

    pairs = sort_edges(
        workspace,
        [partial(both_ways, span) for span in edges.table.spans(["src", "dst"])],
        size=edges.size,
        count=2 * edges.count,
        query="SELECT src, dst, sum(tag)::BIGINT AS tag FROM edges GROUP BY ALL ORDER BY dst, src",
    )
    unpaired = pairs.table.survey(["tag"], lambda chunk, _: {"": chunk[0].to_numpy() != 0})[""]
    return pairs if unpaired.rows else None
