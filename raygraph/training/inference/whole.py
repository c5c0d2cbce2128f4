"""The exact forward pass over the whole graph, in pieces that a runtime's workers take in turn.

Each layer is one pass over all nodes. Its rows go to the runtime's `HiddenRows`, and those of the
layer before are dropped. The driver sees only the last pass's rows, one piece at a time.
"""

from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from raygraph import progress
from raygraph.bounded import thread_map
from raygraph.runtime.interface import Features, HiddenRows, Runtime
from raygraph.store.schema import NodeType
from raygraph.training.inference.output import Answers, Piece, Predictor
from raygraph.training.inference.view import GraphView

if TYPE_CHECKING:
    from raygraph.training.inference.forward import Block, Forward

_NODES_PER_PIECE = 1 << 16

Work = tuple[int, str, int, int]  # a depth, a node type, and a start and a stop among its nodes


def count_offered_layers(runtime: Runtime, predictor: Predictor, workers: int) -> int:
    """Asks a worker, so that a driver on Ray need not load PyG."""
    (count,) = runtime.map(_count_layers, [predictor], workers=workers, gpu=predictor.gpu)
    return count


def exact_pieces(
    runtime: Runtime,
    predictor: Predictor,
    features: Features,
    hidden: HiddenRows,
    workers: int,
    layers: int,
) -> Generator[Piece, None, None]:
    """In the order of the nodes. The pieces are the same for any runtime and workers."""
    store, size = predictor.store, _NODES_PER_PIECE
    passes = [
        [
            (depth, name, start, min(start + size, count))
            for name in names
            for count in [store.node_type(name).count]
            for start in range(0, count, size)
        ]
        for depth, names in enumerate(predictor.setup.problem.types_at(layers))
    ]
    with progress.stage("Predicting", sum(map(len, passes)), "pieces") as advance:
        worker = _Worker(predictor, GraphView(store, features), hidden, size)
        for depth, work in enumerate(passes):
            for piece in runtime.map(worker, work, workers=workers, gpu=predictor.gpu):
                advance(1)
                if piece is not None:
                    yield piece
            hidden.drop(f"{depth - 1}-")


@dataclass(frozen=True)
class _Worker:
    predictor: Predictor
    graph: GraphView
    hidden: HiddenRows
    piece_size: int

    def __call__(self, work: Work) -> Piece | None:
        from raygraph.training.inference.answers import answers_of

        depth, name, start, stop = work
        forward, kind = self._forward(), self.graph.store.node_type(name)
        blocks = forward.blocks(depth, kind, np.arange(start, stop), self.hidden)
        if depth == forward.depth:
            answers = Answers.joined(answers_of(self.predictor, *block) for block in blocks)
            return self.predictor.piece(answers, start // self.piece_size)
        keep_rows(forward, depth, kind, blocks, self.hidden)
        return None

    def _forward(self) -> "Forward":
        from raygraph.training.inference.forward import Forward, layers_of

        model = self.predictor.model
        return Forward(model, layers_of(model) or [], self.graph)


def keep_rows(
    forward: "Forward", depth: int, kind: NodeType, blocks: Iterable["Block"], hidden: HiddenRows
) -> None:
    """One block's rows are written while the next is computed."""
    kept = (
        (table, kind.count, int(block.nodes[0]), rows)
        for block in blocks
        for table, rows in forward.to_keep(depth, kind, block).items()
    )
    for _ in thread_map(lambda rows: hidden.put(*rows), kept, threads=1, ahead=2):
        pass


def _count_layers(predictor: Predictor) -> int:
    from raygraph.training.inference.forward import layers_of

    return len(layers_of(predictor.model) or ())
