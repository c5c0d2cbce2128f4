"""A model's outputs from batches, where a node's context is the batch that it falls into.

Each worker takes a share of the batches, and leaves their outputs among the hidden rows. The rows
of any nodes are then put together from all shares.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from raygraph import progress
from raygraph.batching.executor import Shared
from raygraph.errors import RaygraphError
from raygraph.inference.whole import Outputs
from raygraph.runtime.interface import HiddenRows, Runtime
from raygraph.runtime.workers import Workers
from raygraph.streaming.stream import Split

if TYPE_CHECKING:
    from raygraph.inference.layered import Block

_NODES_PER_SHARE = 1 << 18


class _Share(NamedTuple):
    """Its table has a row for each of the ascending `nodes`: `width` outputs, then embeddings."""

    table: str
    nodes: Shared[np.ndarray]
    size: int
    width: int


def batch_outputs(
    workers: Workers, hidden: HiddenRows, split: Split, outputs_in: Callable[[Any], "Block"]
) -> Outputs:
    """`split` has the batches of all nodes."""
    count, shares = sum(split.supplier.num_outputs), []
    num_shares = workers.count * -(-count // (workers.count * _NODES_PER_SHARE))
    compute = partial(_computed, workers.runtime, hidden, split, outputs_in, num_shares)
    with progress.stage("Computing batches", count, "nodes") as advance:
        for share in filter(None, workers.map(compute, range(num_shares))):
            shares.append(share)
            advance(share.size)
    return Outputs(workers.on_cpus(), partial(_gathered, hidden, shares))


def _computed(
    runtime: Runtime,
    hidden: HiddenRows,
    split: Split,
    outputs_in: Callable[[Any], "Block"],
    num_shares: int,
    number: int,
) -> _Share | None:
    from raygraph.streaming.loader import Loader  # Loads torch, which a driver can spare.

    nodes, rows = [], []
    for batch in Loader(split, runtime, place=(number, num_shares)):
        if batch.batch_size:
            block = outputs_in(batch)
            nodes.append(block.nodes)
            rows.append(np.hstack([block.values.cpu().numpy(), block.inputs.cpu().numpy()]))
    if not nodes:
        return None
    order, table = (ids := np.concatenate(nodes)).argsort(), f"share{number}"
    hidden.put(table, len(ids), 0, np.concatenate(rows)[order])
    return _Share(table, runtime.share(ids[order]), len(ids), block.values.shape[1])


def _gathered(
    hidden: HiddenRows, shares: Sequence[_Share], wanted: np.ndarray
) -> Iterator["Block"]:
    import torch

    from raygraph.inference.layered import Block

    nodes, rows = [np.empty(0, np.int64)], []
    for share in shares:
        ids = share.nodes.get()
        places = ids.searchsorted(wanted).clip(max=len(ids) - 1)
        if len(places := places[ids[places] == wanted]):
            matrix, at = hidden.gather(share.table, share.size, places)
            nodes.append(ids[places])
            rows.append(matrix.take(at, axis=0))
    order = (found := np.concatenate(nodes)).argsort()
    if not np.array_equal(found[order], wanted):
        raise RaygraphError("The plan does not hold each node once. Delete it and retry.")
    values, width = torch.from_numpy(np.concatenate(rows)[order]), shares[0].width
    yield Block(found[order], values[:, :width].contiguous(), values[:, width:])
