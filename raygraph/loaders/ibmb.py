"""The drop-ins for PyG's IBMB loaders. They plan with the pipeline's own planner."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, RandomSampler, Sampler
from torch_geometric.data import Data

from raygraph.batching.batchwise import BatchWiseRecipe
from raygraph.batching.executor import Executor, Threads
from raygraph.batching.nodewise import NodeWiseRecipe
from raygraph.batching.ordering import LabelDistances, label_counts, longest_tour
from raygraph.batching.planner import Recipe, Selection
from raygraph.batching.settings import check_alpha, check_amount, check_order, check_push_settings
from raygraph.errors import InputError, require_integer
from raygraph.kernels.csr import Topology
from raygraph.loaders.memory_graph import Cut, MemoryGraph
from raygraph.loaders.node_ids import as_numpy, distinct_nodes
from raygraph.loaders.samplers import IBMBOrderedSampler, IBMBWeightedSampler


class _Collator:
    """Unites the drawn groups into one batch. A lone group's subgraph is cut ahead of time."""

    def __init__(self, graph: MemoryGraph, groups: list[Selection], cuts: list[Cut]) -> None:
        self._graph, self._groups, self._cuts = graph, groups, cuts

    def __call__(self, drawn: int | Sequence[int]) -> Data:
        numbers = drawn if isinstance(drawn, Sequence) else [drawn]
        if self._cuts and len(numbers) == 1:
            return self._graph.assemble(self._cuts[numbers[0]])
        outputs, context = zip(*(self._groups[number] for number in numbers), strict=True)
        united = Selection(np.concatenate(outputs), np.concatenate(context))
        return self._graph.assemble(self._graph.cut(united))


class _IBMBLoader(DataLoader):
    def __init__(
        self,
        data: Data,
        batch_order: str,
        input_nodes: Any,
        recipe: Recipe,
        return_edge_index_type: str,
        num_actors: int | None,
        kwargs: dict[str, Any],
    ) -> None:
        check_order("batch_order", batch_order)
        if return_edge_index_type not in ("edge_index", "adj"):
            raise InputError(
                'return_edge_index_type must be "edge_index" or "adj", not '
                f"{return_edge_index_type!r}."
            )
        graph = MemoryGraph(data, as_adjacency=return_edge_index_type == "adj")
        seeds = distinct_nodes("input_nodes", input_nodes, graph.num_nodes)
        labels = None if batch_order == "rand" else _labels(data, graph.num_nodes, batch_order)

        groups = []
        if len(seeds):
            with _executor(graph.topology, num_actors) as executor:
                groups = list(recipe.select(executor, graph.num_nodes, seeds))
        cuts = []
        if kwargs.get("batch_size", 1) in (1, None):
            threads = Threads(graph.topology, torch.get_num_threads())
            cuts = list(threads.map(lambda _, __, group: graph.cut(group), None, groups))

        # `batch_order` takes the place of shuffling, unless the caller brings a sampler.
        kwargs = {key: kwargs[key] for key in kwargs.keys() - {"shuffle", "collate_fn"}}
        if kwargs.get("sampler") is None and kwargs.get("batch_sampler") is None:
            kwargs["sampler"] = _sampler(batch_order, groups, labels, kwargs.get("generator"))
        dataset: Any = range(len(groups))
        super().__init__(dataset, collate_fn=_Collator(graph, groups, cuts), **kwargs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class IBMBNodeLoader(_IBMBLoader):
    """Node-wise influence-based batches of a graph in memory, with PyG's arguments.

    A batch is the subgraph induced on some seeds and their auxiliary nodes, in ascending order
    of id. It has the graph's attributes, `output_node_mask`, `n_id` and `e_id`.

    Args:
        data: The graph. PPR ignores the direction of its edges, and batches keep it.
        batch_order: "rand" shuffles in each epoch. "order" is one fixed tour on which neighbours
            have unlike labels. "sample" draws each next batch in proportion to how unlike it is.
        input_nodes: The seeds, as distinct ids or as a boolean mask.
        num_auxiliary_nodes: How many nodes of highest PPR each seed brings. It competes for a
            place itself.
        num_nodes_per_batch: The most seeds in a group. `batch_size` groups make one batch.
        alpha: PPR's teleport probability.
        eps: PPR's error bound per unit of degree.
        return_edge_index_type: With "adj", `edge_index` is a sparse matrix of `1 / degree(row)`:
            a `torch_sparse.SparseTensor` if that is installed, else a torch CSR tensor.
        num_actors: Computes PPR on this many Ray actors and not on threads, with equal results.
        **kwargs: Arguments of `torch.utils.data.DataLoader`.
    """

    def __init__(
        self,
        data: Data,
        batch_order: str,
        input_nodes: Tensor,
        num_auxiliary_nodes: int,
        num_nodes_per_batch: int,
        alpha: float = 0.2,
        eps: float = 1e-5,
        return_edge_index_type: str = "edge_index",
        *,
        num_actors: int | None = None,
        **kwargs: Any,
    ) -> None:
        check_push_settings(alpha, eps)
        recipe = NodeWiseRecipe(
            num_auxiliary_nodes=require_integer(
                "num_auxiliary_nodes", num_auxiliary_nodes, minimum=0
            ),
            group_size=require_integer("num_nodes_per_batch", num_nodes_per_batch, minimum=1),
            alpha=alpha,
            eps=eps,
        )
        super().__init__(
            data, batch_order, input_nodes, recipe, return_edge_index_type, num_actors, kwargs
        )


class IBMBBatchLoader(_IBMBLoader):
    """Batch-wise influence-based batches of a graph in memory, with PyG's arguments.

    A group is the seeds in one METIS part, with the nodes of highest PageRank from all of them.
    Batches, and the arguments that are not listed here, are as in `IBMBNodeLoader`.

    Args:
        num_partitions: The number of parts. Parts without a seed give no group.
        batch_expand_ratio: The number of auxiliary nodes, as a multiple of an average part's size.
        metis_input_node_weight: A seed's weight in the balance of parts, where others have 1.
        approximate_ppr_iterations: Steps of the power iteration.
    """

    def __init__(
        self,
        data: Data,
        batch_order: str,
        num_partitions: int,
        input_nodes: Tensor,
        batch_expand_ratio: float = 1.0,
        metis_input_node_weight: float | None = None,
        alpha: float = 0.2,
        approximate_ppr_iterations: int = 50,
        return_edge_index_type: str = "edge_index",
        *,
        num_actors: int | None = None,
        **kwargs: Any,
    ) -> None:
        check_alpha(alpha)
        weight = 1 if metis_input_node_weight is None else metis_input_node_weight
        recipe = BatchWiseRecipe(
            num_partitions=require_integer("num_partitions", num_partitions, minimum=1),
            output_weight=check_amount("metis_input_node_weight", weight, minimum=0.01),
            expand_ratio=check_amount("batch_expand_ratio", batch_expand_ratio, minimum=0),
            alpha=alpha,
            iterations=require_integer(
                "approximate_ppr_iterations", approximate_ppr_iterations, minimum=0
            ),
        )
        super().__init__(
            data, batch_order, input_nodes, recipe, return_edge_index_type, num_actors, kwargs
        )


@contextmanager
def _executor(topology: Topology, num_actors: int | None) -> Iterator[Executor]:
    if num_actors is None:
        yield Threads(topology, torch.get_num_threads())
        return
    from raygraph.cluster import resources
    from raygraph.cluster.compute import Actors, SharedTopology
    from raygraph.cluster.session import connect

    num_actors = require_integer("num_actors", num_actors, minimum=1)
    connect()
    resources.require(num_actors, {"CPU": 1}, "planning actor")
    with closing(Actors(SharedTopology(topology), num_actors)) as actors:
        yield actors


def _labels(data: Data, num_nodes: int, batch_order: str) -> np.ndarray:
    if not isinstance(data.y, Tensor) or data.y.shape[:1] != (num_nodes,):
        raise InputError(f'batch_order "{batch_order}" needs a label in data.y for each node.')
    return as_numpy(data.y.float() if data.y.dtype == torch.bfloat16 else data.y)


def _sampler(
    batch_order: str,
    groups: list[Selection],
    labels: np.ndarray | None,
    generator: torch.Generator | None,
) -> Sampler[int]:
    if not groups:
        return IBMBOrderedSampler([])
    if labels is None:
        return RandomSampler(range(len(groups)), generator=generator)
    counts = label_counts(labels, [group.outputs for group in groups])
    distances = LabelDistances.of(counts).matrix()
    if batch_order == "order":
        return IBMBOrderedSampler(longest_tour(distances))
    return IBMBWeightedSampler(distances, generator=generator)
