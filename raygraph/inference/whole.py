"""The exact forward pass over the whole graph, in pieces that the workers take in turn.

Each layer is one pass over all nodes. Its rows go to the runtime's `HiddenRows`, and the rows of
the layer before are dropped. The last layer is left to whoever writes the predictions.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from raygraph import progress
from raygraph.bounded import thread_map
from raygraph.inference.view import LAYER_TABLES
from raygraph.runtime.interface import HiddenRows
from raygraph.runtime.workers import Workers
from raygraph.store.columns import ranges
from raygraph.store.schema import NodeType

if TYPE_CHECKING:
    from raygraph.inference.layered import Block, Layered

_NODES_PER_PIECE = 1 << 16

Span = tuple[int, int]  # a start and a stop among the nodes of one type
ForwardOf = Callable[[], "Layered | None"]  # It is called in a worker, where it loads the model.


class Outputs(NamedTuple):
    """On one of `workers`, `blocks` gives a model's outputs for any ascending nodes."""

    workers: Workers
    blocks: Callable[[np.ndarray], Iterator["Block"]]


def spans_of(count: int) -> list[Span]:
    """They are the same for any runtime and any number of workers."""
    return ranges(0, count, _NODES_PER_PIECE)


def exact_outputs(workers: Workers, hidden: HiddenRows, forward_of: ForwardOf) -> Outputs | None:
    """Computes all layers but the last. Returns None if the model does not offer its layers."""
    (types,) = workers.map(_types, [forward_of])  # So a driver on Ray need not load PyG.
    if types is None:
        return None
    passes = [[(kind, span) for kind in kinds for span in spans_of(kind.count)] for kinds in types]
    with progress.stage("Computing layers", sum(map(len, passes[:-1])), "pieces") as advance:
        for depth, pieces in enumerate(passes[:-1]):
            for _ in workers.map(partial(_keep, forward_of, hidden, depth), pieces):
                advance(1)
            hidden.drop(f"{LAYER_TABLES}{depth - 1}-")
    return from_last_layer(workers, hidden, forward_of)


def from_last_layer(workers: Workers, hidden: HiddenRows, forward_of: ForwardOf) -> Outputs:
    """For rows that `exact_outputs` has left."""
    return Outputs(workers, partial(_last_layer, forward_of, hidden))


def _types(forward_of: ForwardOf) -> list[list[NodeType]] | None:
    return None if (forward := forward_of()) is None else forward.types


def _keep(
    forward_of: ForwardOf, hidden: HiddenRows, depth: int, piece: tuple[NodeType, Span]
) -> None:
    """One block's rows are written while the next block is computed."""
    forward, (kind, span) = forward_of(), piece
    assert forward is not None
    kept = (
        (table, kind.count, int(block.nodes[0]), rows)
        for block in forward.blocks(depth, kind, np.arange(*span), hidden)
        for table, rows in forward.to_keep(depth, kind, block).items()
    )
    for _ in thread_map(lambda rows: hidden.put(*rows), kept, threads=1, ahead=2):
        pass


def _last_layer(forward_of: ForwardOf, hidden: HiddenRows, nodes: np.ndarray) -> Iterator["Block"]:
    forward = forward_of()
    assert forward is not None
    return forward.blocks(forward.depth, forward.types[-1][0], nodes, hidden)
