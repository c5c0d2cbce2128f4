"""The drop-ins for PyG's IBMB loaders. They plan with the pipeline's own planner."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, RandomSampler, Sampler
from torch_geometric.data import Data

from raygraph import gpus
from raygraph.batching.batchwise import BatchWisePlanner
from raygraph.batching.executor import Threads
from raygraph.batching.journal import Journal
from raygraph.batching.nodewise import NodeWisePlanner
from raygraph.batching.ordering import LabelDistances, label_counts, longest_tour
from raygraph.batching.planner import Planner, Selection
from raygraph.batching.settings import ALPHA, ORDERS, check_push_settings
from raygraph.dropins.memory_graph import Cut, MemoryGraph
from raygraph.dropins.rebuilding import rebuild
from raygraph.dropins.samplers import IBMBOrderedSampler, IBMBWeightedSampler
from raygraph.errors import InputError, require_choice, require_integer, require_number
from raygraph.progress import counted
from raygraph.runtime.choice import executor_for
from raygraph.tensors import as_numpy, distinct_nodes


class _Collator:
    """Unites the drawn groups into one batch. A lone group's subgraph is cut ahead of time."""

    def __init__(
        self, graph: MemoryGraph, groups: list[Selection], cuts: list[Cut], transform: Any
    ) -> None:
        self._graph, self._groups, self._cuts, self._transform = graph, groups, cuts, transform
        self.outputs_per_group = [len(group.outputs) for group in groups]

    def __call__(self, drawn: int | Sequence[int]) -> Data:
        batch = self._united(drawn)
        return batch if self._transform is None else self._transform(batch)

    def _united(self, drawn: int | Sequence[int]) -> Data:
        numbers = drawn if isinstance(drawn, Sequence) else [drawn]
        if self._cuts and len(numbers) == 1:
            return self._graph.batch(self._cuts[numbers[0]])
        outputs, context = zip(*(self._groups[number] for number in numbers), strict=True)
        united = Selection(np.concatenate(outputs), np.concatenate(context))
        return self._graph.batch(self._graph.cut(united))


class _IBMBLoader(DataLoader):
    def __init__(
        self,
        data: Data,
        batch_order: str | None,
        input_nodes: Any,
        planner: Planner,
        return_edge_index_type: str,
        num_actors: int | None,
        device: torch.device | str | None,
        kwargs: dict[str, Any],
    ) -> None:
        # These three, and each subclass's required arguments, are kept for `rebuilding`.
        self.data, self.batch_order, self.input_nodes = data, batch_order, input_nodes
        if isinstance(first := kwargs.get("collate_fn"), _Collator) and "dataset" in kwargs:
            rebuild(self, {"outputs_per_group": first.outputs_per_group}, first, kwargs)
            return
        if batch_order is not None:
            require_choice("batch_order", batch_order, ORDERS)
        require_choice("return_edge_index_type", return_edge_index_type, ("edge_index", "adj"))
        accelerator = _accelerator(device, in_this_process=num_actors is None)
        graph = MemoryGraph(data, as_adjacency=return_edge_index_type == "adj")
        seeds = distinct_nodes("input_nodes", input_nodes, graph.num_nodes)
        labels = (
            _labels(data, graph.num_nodes, batch_order)
            if batch_order in ("order", "sample")
            else None
        )

        groups, threads = [], torch.get_num_threads()
        if len(seeds):
            with executor_for(
                graph.topology, num_actors, threads=threads, device=accelerator
            ) as executor:
                groups = list(planner.select(executor, graph.num_nodes, seeds, Journal()))
        cuts = []
        if kwargs.get("batch_size", 1) in (1, None):
            executor = Threads(graph.topology, threads)
            cuts = list(executor.map(lambda _, __, group: graph.cut(group), None, groups))

        # `batch_order` takes the place of shuffling, unless the caller brings a sampler.
        kwargs = {key: kwargs[key] for key in kwargs.keys() - {"shuffle", "collate_fn"}}
        if kwargs.get("sampler") is None and kwargs.get("batch_sampler") is None:
            kwargs["sampler"] = _sampler(batch_order, groups, labels, kwargs.get("generator"))
        dataset: Any = range(len(groups))
        collator = _Collator(graph, groups, cuts, kwargs.pop("transform", None))
        self.outputs_per_group = collator.outputs_per_group
        super().__init__(dataset, collate_fn=collator, **kwargs)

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
            None is any fixed order, as for evaluation.
        input_nodes: The seeds, as distinct ids or as a boolean mask.
        num_auxiliary_nodes: How many nodes of highest PPR each seed brings. It competes for a
            place itself.
        num_nodes_per_batch: The most seeds in a group. `batch_size` groups make one batch.
        alpha: PPR's teleport probability.
        eps: PPR's error bound per unit of degree.
        return_edge_index_type: With "adj", `edge_index` is a sparse matrix of `1 / degree(row)`:
            a `torch_sparse.SparseTensor` if that is installed, else a torch CSR tensor.
        num_actors: Computes PPR on this many Ray actors and not on threads, with equal results.
        device: With "cuda", PPR is computed on that GPU, or on one for each actor. Batches are on
            the device of `data` in any case.
        **kwargs: Arguments of `torch.utils.data.DataLoader`, and a `transform` for each batch.
    """

    def __init__(
        self,
        data: Data,
        batch_order: str | None,
        input_nodes: Tensor,
        num_auxiliary_nodes: int,
        num_nodes_per_batch: int,
        alpha: float = 0.2,
        eps: float = 1e-5,
        return_edge_index_type: str = "edge_index",
        *,
        num_actors: int | None = None,
        device: torch.device | str | None = None,
        **kwargs: Any,
    ) -> None:
        check_push_settings(alpha, eps)
        self.num_auxiliary_nodes = num_auxiliary_nodes
        self.num_nodes_per_batch = num_nodes_per_batch
        planner = NodeWisePlanner(
            num_auxiliary_nodes=require_integer(
                "num_auxiliary_nodes", num_auxiliary_nodes, minimum=0
            ),
            group_size=require_integer("num_nodes_per_batch", num_nodes_per_batch, minimum=1),
            alpha=alpha,
            eps=eps,
        )
        super().__init__(
            data,
            batch_order,
            input_nodes,
            planner,
            return_edge_index_type,
            num_actors,
            device,
            kwargs,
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
        batch_order: str | None,
        num_partitions: int,
        input_nodes: Tensor,
        batch_expand_ratio: float = 1.0,
        metis_input_node_weight: float | None = None,
        alpha: float = 0.2,
        approximate_ppr_iterations: int = 50,
        return_edge_index_type: str = "edge_index",
        *,
        num_actors: int | None = None,
        device: torch.device | str | None = None,
        **kwargs: Any,
    ) -> None:
        ALPHA.check("alpha", alpha)
        self.num_partitions = num_partitions
        weight = 1 if metis_input_node_weight is None else metis_input_node_weight
        planner = BatchWisePlanner(
            num_partitions=require_integer("num_partitions", num_partitions, minimum=1),
            output_weight=require_number("metis_input_node_weight", weight, minimum=0.01),
            expand_ratio=require_number("batch_expand_ratio", batch_expand_ratio, minimum=0),
            alpha=alpha,
            iterations=require_integer(
                "approximate_ppr_iterations", approximate_ppr_iterations, minimum=0
            ),
        )
        super().__init__(
            data,
            batch_order,
            input_nodes,
            planner,
            return_edge_index_type,
            num_actors,
            device,
            kwargs,
        )


def _accelerator(device: torch.device | str | None, *, in_this_process: bool) -> str | None:
    """None for the CPU, where numba's kernels are faster than torch's."""
    try:
        chosen = torch.device(gpus.NAME if device == "gpu" else device or "cpu")
    except (RuntimeError, TypeError) as error:
        raise InputError(f'device must be "cpu" or a CUDA device, not {device!r}.') from error
    if chosen.type == "cpu":
        return None
    if chosen.type != gpus.NAME:
        raise InputError(f'device must be "cpu" or a CUDA device, not {device!r}.')
    if in_this_process and (chosen.index or 0) >= (count := gpus.module().device_count()):
        raise InputError(f'device is "{device}", but torch sees {counted(count, "GPU")}.')
    return str(chosen)


def _labels(data: Data, num_nodes: int, batch_order: str | None) -> np.ndarray:
    if not isinstance(data.y, Tensor) or data.y.shape[:1] != (num_nodes,):
        raise InputError(f'batch_order "{batch_order}" needs a label in data.y for each node.')
    return as_numpy(data.y.float() if data.y.dtype == torch.bfloat16 else data.y)


def _sampler(
    batch_order: str | None,
    groups: list[Selection],
    labels: np.ndarray | None,
    generator: torch.Generator | None,
) -> Sampler[int]:
    if batch_order is None or not groups:
        return IBMBOrderedSampler(range(len(groups)))
    if labels is None:
        return RandomSampler(range(len(groups)), generator=generator)
    counts = label_counts(labels, [group.outputs for group in groups])
    distances = LabelDistances.of(counts).matrix()
    if batch_order == "order":
        return IBMBOrderedSampler(longest_tour(distances))
    return IBMBWeightedSampler(distances, generator=generator)
