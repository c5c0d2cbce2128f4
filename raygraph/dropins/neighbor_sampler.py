"""The drop-in for PyG's `NeighborSampler`."""

import warnings
from typing import Any, TypeAlias

import numpy as np
import torch
from torch_geometric import sampler as pyg
from torch_geometric.sampler import (
    EdgeSamplerInput,
    HeteroSamplerOutput,
    NegativeSampling,
    NodeSamplerInput,
    NumNeighbors,
    SamplerOutput,
)
from torch_geometric.sampler.base import SubgraphType
from torch_geometric.sampler.neighbor_sampler import edge_sample, node_sample

from raygraph.batching.neighbors import Sample, Sampling
from raygraph.batching.settings import check_fanouts
from raygraph.dropins.sampling_graph import AnyGraph, SamplingGraph
from raygraph.errors import InputError, require_choice
from raygraph.tensors import as_numpy, check_range, id_vector

Output: TypeAlias = SamplerOutput | HeteroSamplerOutput


class NeighborSampler(pyg.NeighborSampler):
    """Samples the neighbourhoods of nodes or edges, with PyG's arguments and no compiled extra.

    Each call draws its seed from torch's global generator.

    Args:
        num_neighbors: For each hop, how many incoming edges a node gets, or -1 for all. A dict
            gives such a list for each edge type.
        subgraph_type: "directional" returns the sampled edges, "bidirectional" their reverses too,
            and "induced" all edges among the sampled nodes.
        replace: Whether an edge can be drawn more than once.
        disjoint: Whether each seed gets a subgraph of its own. With `time_attr`, it always does.
        temporal_strategy: "uniform", or "last" for the latest edges.
        time_attr: A node or edge attribute. Nothing in a seed's subgraph is later than the seed.
        weight_attr: An edge attribute in proportion to which edges are drawn.
        is_sorted, share_memory: Have no effect: sorting is quick, and forked workers share memory.
        sample_direction: "backward" follows outgoing edges.
    """

    # In PyG these are properties, which read what its own constructor sets.
    is_hetero = is_temporal = False
    edge_permutation = None

    def __init__(
        self,
        data: AnyGraph,
        num_neighbors: Any,
        subgraph_type: SubgraphType | str = "directional",
        replace: bool = False,
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        is_sorted: bool = False,
        share_memory: bool = False,
        directed: bool = True,
        sample_direction: str = "forward",
    ) -> None:
        require_choice("temporal_strategy", temporal_strategy, ("uniform", "last"))
        require_choice("sample_direction", sample_direction, ("forward", "backward"))
        if not directed:
            warnings.warn(
                "directed=False is deprecated. Use subgraph_type='induced'.", stacklevel=2
            )
        self.subgraph_type = SubgraphType(subgraph_type if directed else "induced")
        self.replace, self.temporal_strategy = replace, temporal_strategy
        self.sample_direction, self.keep_orig_edges = sample_direction, False
        self.is_temporal, self._disjoint = time_attr is not None, disjoint
        self._graph = graph = SamplingGraph.of(
            data, time_attr, weight_attr, backward=sample_direction == "backward"
        )
        self.is_hetero = None not in graph.num_nodes
        self.node_types, self.edge_types = list(graph.num_nodes), list(graph.relations)
        self.num_nodes = self._by_type(graph.num_nodes)
        times = {kind: torch.from_numpy(time) for kind, time in graph.node_time.items()}
        self.node_time = self._by_type(times) if times else None
        self.num_neighbors = num_neighbors

    @property
    def num_neighbors(self) -> NumNeighbors:
        return self._num_neighbors

    @num_neighbors.setter
    def num_neighbors(self, given: Any) -> None:
        counts = given if isinstance(given, NumNeighbors) else NumNeighbors(given)
        if self.is_hetero:
            by_type = NumNeighbors(counts.values, counts.default).get_values(self.edge_types)
        elif isinstance(counts.values, dict):
            raise InputError("A homogeneous graph has no edge types to give num_neighbors for.")
        else:
            by_type = {None: counts.values}
        self._fanouts = [check_fanouts("num_neighbors", by_type[key]) for key in self.edge_types]
        self._num_neighbors = counts

    @property
    def disjoint(self) -> bool:
        return self._disjoint or self.is_temporal

    @disjoint.setter
    def disjoint(self, value: bool) -> None:
        self._disjoint = value

    def sample_from_nodes(self, inputs: NodeSamplerInput, **_: Any) -> Output:
        return self._finished(node_sample(inputs, self._sample))

    def sample_from_edges(
        self, inputs: EdgeSamplerInput, neg_sampling: NegativeSampling | None = None
    ) -> Output:
        given = self.num_nodes, self.disjoint, self.node_time, neg_sampling
        return self._finished(edge_sample(inputs, self._sample, *given))

    def _finished(self, out: Output) -> Output:
        if SubgraphType(self.subgraph_type) == SubgraphType.bidirectional:
            return out.to_bidirectional(keep_orig_edges=self.keep_orig_edges)
        return out

    def _sample(self, seed: Any, seed_time: Any = None) -> Output:
        if isinstance(seed, dict) != self.is_hetero:
            raise InputError("Seeds need a type in a heterogeneous graph, and none in another.")
        graph, seeds = self._graph, {}
        for kind, given in (seed if self.is_hetero else {None: seed}).items():
            if kind not in graph.num_nodes:
                raise InputError(f"There is no node type {kind!r}. There are {self.node_types}.")
            seeds[kind] = id_vector("The seeds", given)
            check_range("The seeds", seeds[kind], graph.num_nodes[kind])
        sampling = Sampling(
            fanouts=self._fanouts,
            replace=self.replace,
            disjoint=self.disjoint,
            latest=self.temporal_strategy == "last",
            induced=SubgraphType(self.subgraph_type) == SubgraphType.induced,
        )
        sample = sampling(
            list(graph.num_nodes.values()),
            list(graph.relations.values()),
            {self.node_types.index(kind): ids for kind, ids in seeds.items()},
            self._times(seeds, seed_time) if self.is_temporal else None,
            [int(torch.randint(1 << 62, ()))],
        )
        return self._output(sample, counted=not sampling.induced)

    def _times(self, seeds: dict[Any, np.ndarray], given: Any) -> np.ndarray:
        if given is not None:
            times = [
                as_numpy(given[kind] if self.is_hetero else given).reshape(-1) for kind in seeds
            ]
        elif self._graph.node_time.keys() >= seeds.keys():
            times = [self._graph.node_time[kind][ids] for kind, ids in seeds.items()]
        else:
            raise InputError("These seeds have no time of their own, so they need input_time.")
        if [*map(len, times)] != [*map(len, seeds.values())]:
            raise InputError("There must be one time for each seed.")
        joined = np.concatenate(times)
        return joined.astype(np.float64 if joined.dtype.kind == "f" else np.int64)

    def _output(self, sample: Sample, *, counted: bool) -> Output:
        def tensors(keys: list[Any], arrays: Any) -> Any:
            return self._by_type(dict(zip(keys, map(torch.from_numpy, arrays), strict=True)))

        # With the graph's own edge ids here, there is no `edge_permutation` for a loader to apply.
        found = zip(self._graph.relations.values(), sample.edges, strict=True)
        ids = [
            relation.ids_at(edges.places).astype(np.int64, copy=False) for relation, edges in found
        ]
        row = tensors(self.edge_types, [edges.src for edges in sample.edges])
        col = tensors(self.edge_types, [edges.dst for edges in sample.edges])
        edge = tensors(self.edge_types, ids)
        if self.sample_direction == "backward":
            row, col = col, row
        out = (HeteroSamplerOutput if self.is_hetero else SamplerOutput)(
            tensors(self.node_types, sample.nodes), row, col, edge
        )
        out.batch = tensors(self.node_types, sample.trees) if self.disjoint else None
        if counted:
            out.num_sampled_nodes = self._by_type(
                dict(zip(self.node_types, sample.nodes_by_hop, strict=True))
            )
            out.num_sampled_edges = self._by_type(
                dict(zip(self.edge_types, sample.edges_by_hop, strict=True))
            )
        return out

    def _by_type(self, values: dict[Any, Any]) -> Any:
        return values if self.is_hetero else values[None]
