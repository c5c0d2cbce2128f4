"""Predictions from a pipeline's batches, in which a node's context is the batch it falls into.

Workers share their answers by range of nodes, and then put one range at a time in order.
"""

from collections import defaultdict
from collections.abc import Generator
from functools import partial

import numpy as np

from raygraph import progress
from raygraph.batching.executor import Shared
from raygraph.batching.settings import ALL_NODES
from raygraph.errors import RaygraphError
from raygraph.runtime.interface import Runtime
from raygraph.store.plan import Arrays
from raygraph.streaming.splits import Splits
from raygraph.training.inference.output import Answers, Piece, Predictor, Sums

_NODES_PER_RANGE = 1 << 18

Part = tuple[int, int, Shared[Arrays]]  # a range's number, and a count of its nodes with their rows


def batch_pieces(
    runtime: Runtime, predictor: Predictor, splits: Splits, workers: int
) -> Generator[Piece, None, None]:
    """In the order of the nodes. `splits` is a pipeline that is prepared for all of them."""
    count, size = predictor.store.nodes.count, _NODES_PER_RANGE
    num_shares = workers * -(-count // (workers * size))
    predict = partial(_share, runtime, predictor, splits, num_shares, size)
    ranges = defaultdict(list)
    with progress.stage("Predicting", count, "nodes") as advance:
        for parts, sums in runtime.map(
            predict, range(num_shares), workers=workers, gpu=predictor.gpu
        ):
            yield Piece(None, sums)
            for number, nodes, shared in parts:
                ranges[number].append(shared)
                advance(nodes)
    in_order = ((number, ranges.pop(number, [])) for number in range(-(-count // size)))
    yield from runtime.map(partial(_range, predictor, size), in_order, workers=workers)


def _share(
    runtime: Runtime, predictor: Predictor, splits: Splits, num_shares: int, size: int, share: int
) -> tuple[list[Part], Sums]:
    import torch

    from raygraph.training.inference.answers import answers_of

    model, pieces = predictor.model, []
    for batch in splits.loader(ALL_NODES, rank=share, world_size=num_shares):
        if batch.batch_size:
            nodes = model.nodes_of(batch).n_id[: batch.batch_size].numpy()
            with torch.inference_mode():
                out, hidden = model.embed(batch.to("cuda" if predictor.gpu else "cpu"))
            pieces.append(answers_of(predictor, nodes, out, hidden.clone()))
    if not pieces:
        return [], {}
    found, sums = Answers.joined(pieces)
    numbers, parts = found["node"] // size, []
    for number in np.unique(numbers).tolist():
        own = np.flatnonzero(numbers == number)
        parts.append((number, len(own), runtime.share({k: rows[own] for k, rows in found.items()})))
    return parts, sums


def _range(predictor: Predictor, size: int, work: tuple[int, list[Shared[Arrays]]]) -> Piece:
    number, shares = work
    wanted = np.arange(number * size, min((number + 1) * size, predictor.store.nodes.count))
    found = Answers.joined(Answers(shared.get(), {}) for shared in shares).found if shares else {}
    if not shares or not np.array_equal(np.sort(found["node"]), wanted):
        raise RaygraphError("The plan does not hold each node once. Delete it and retry.")
    order = found["node"].argsort()
    return predictor.piece(Answers({name: rows[order] for name, rows in found.items()}, {}), number)
