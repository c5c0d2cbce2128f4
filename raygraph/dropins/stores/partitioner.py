"""The drop-in for PyG's `Partitioner`."""

import json
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from raygraph.batching.partition import partition
from raygraph.errors import InputError, require_integer
from raygraph.kernels.edges import bucket, unite
from raygraph.runtime.choice import executor_for
from raygraph.store.location import PathLike
from raygraph.store.pyg_folder import META, WITHOUT_ROWS, map_file
from raygraph.tensors import check_range, edge_pairs, unwrapped


class Partitioner:
    """Writes a graph as balanced parts with few edges between them, in PyG's folder format.

    A part has its nodes' `x` and `time`, the edges into them, and those edges' `edge_attr` and
    time. Each type keeps its own width and dtype.

    Args:
        recursive: Whether METIS bisects recursively, and does not cut into all parts at once.
        num_actors: Partitions on this many Ray actors and not on threads, with equal results.
    """

    def __init__(
        self,
        data: Data | HeteroData,
        num_parts: int,
        root: PathLike,
        recursive: bool = False,
        *,
        num_actors: int | None = None,
    ) -> None:
        if not isinstance(data, Data | HeteroData):
            raise InputError(f"data must be a PyG Data or HeteroData, not {type(data).__name__}.")
        self.data, self.root, self.recursive = data, root, recursive
        self.num_parts = require_integer("num_parts", num_parts, minimum=1)
        self._num_actors = num_actors

    @property
    def is_hetero(self) -> bool:
        return isinstance(self.data, HeteroData)

    @property
    def node_types(self) -> list[str] | None:
        return self.data.node_types if self.is_hetero else None

    @property
    def edge_types(self) -> list[tuple[str, str, str]] | None:
        return self.data.edge_types if self.is_hetero else None

    @property
    def is_node_level_time(self) -> bool:
        return any(_node_time(store) is not None for store in self.data.node_stores)

    @property
    def is_edge_level_time(self) -> bool:
        return any(_edge_time(store) is not None for store in self.data.edge_stores)

    def generate_partition(self) -> None:
        data, root = self.data, Path(self.root)
        nodes = dict(data.node_items()) if self.is_hetero else {None: data}
        edges = dict(data.edge_items()) if self.is_hetero else {(None, None): data}
        starts = [0, *accumulate(store.num_nodes or 0 for store in nodes.values())]
        node_offset = dict(zip(nodes, starts, strict=False))
        parts = self._parts(nodes, edges, node_offset, starts[-1]).tensor_split(starts[1:-1])
        owners = {group: own.clone() for group, own in zip(nodes, parts, strict=True)}
        owners |= {key: owners[key[-1]][store.edge_index[1].cpu()] for key, store in edges.items()}

        root.mkdir(parents=True, exist_ok=True)
        (root / META).unlink(missing_ok=True)  # Until it is back, the folder does not load.
        for group, book in owners.items():
            _save(book, root / map_file(group))
        for part in range(self.num_parts):
            mine = {group: (book == part).nonzero().view(-1) for group, book in owners.items()}
            self._write_part(root / f"part_{part}", nodes, edges, node_offset, mine)
        meta = {
            "num_parts": self.num_parts,
            "node_types": self.node_types,
            "edge_types": self.edge_types,
            "node_offset": starts[:-1] if self.is_hetero else None,
            "is_hetero": self.is_hetero,
            "is_sorted": True,
        }
        (root / META).write_text(json.dumps(meta))

    def _parts(
        self, nodes: dict[Any, Any], edges: dict[Any, Any], offset: dict[Any, int], total: int
    ) -> Tensor:
        relations = []
        for key, store in edges.items():
            if getattr(store, "edge_index", None) is None or not nodes.keys() >= {key[0], key[-1]}:
                raise InputError(f"The edges {key} need an edge_index, and nodes at both ends.")
            src, dst = edge_pairs(store.edge_index)
            for ids, end in ((src, key[0]), (dst, key[-1])):
                check_range("edge_index", ids, nodes[end].num_nodes)
            incoming = bucket(dst, src, nodes[key[-1]].num_nodes)
            relations.append((incoming, offset[key[0]], offset[key[-1]]))
        topology, weights = unite(relations, total), np.ones(total, np.int64)
        with executor_for(topology, self._num_actors, threads=torch.get_num_threads()) as executor:
            parts = partition(executor, weights, self.num_parts, recursive=self.recursive)
        return torch.tensor(parts, dtype=torch.int64)

    def _write_part(
        self,
        folder: Path,
        nodes: dict[Any, Any],
        edges: dict[Any, Any],
        node_offset: dict[Any, int],
        mine: dict[Any, Tensor],
    ) -> None:
        graph, entries, edge_offset = {}, {}, 0
        for group, store in nodes.items():
            entry: dict[str, Any] = {"global_id": mine[group] + node_offset[group]}
            entry |= {"id": mine[group]} if self.is_hetero else {}
            entry |= {} if (time := _node_time(store)) is None else {"time": time.cpu()}
            entries[group] = entry | {"feats": _rows(store, "x", mine[group])}
        for key, store in edges.items():
            (row, col), time = unwrapped(store.edge_index).cpu(), _edge_time(store)
            ids, source_time = mine[key], _node_time(nodes[key[0]])
            if time is not None or source_time is not None:
                when = source_time.cpu()[row[ids]] if time is None else time.cpu()[ids]
                ids = ids[when.argsort(stable=True)]
            ids = ids[col[ids].argsort(stable=True)]
            size = nodes[key[0]].num_nodes, nodes[key[-1]].num_nodes
            graph[key] = {
                "edge_id": ids + edge_offset,
                "row": row[ids],
                "col": col[ids],
                "size": size,
            }
            edge_offset += len(row)
            entry = {"global_id": ids, "feats": _rows(store, "edge_attr", ids)}
            entry |= {} if time is None else {"edge_time": time.cpu()[ids]}
            if entry["feats"] or time is not None:
                entries[key] = entry

        empty = {group: entries.pop(group) for group in list(entries) if not len(mine[group])}
        by_file = {
            "graph.pt": graph,
            "node_feats.pt": {group: entries[group] for group in nodes if group in entries},
            "edge_feats.pt": {key: entries[key] for key in edges if key in entries},
        }
        for name, content in by_file.items():
            plain = next(iter(content.values()), None if name == "node_feats.pt" else {})
            _save(content if self.is_hetero else plain, folder / name)
        _save(empty or None, folder / WITHOUT_ROWS)


def _node_time(store: Any) -> Any:
    return store.time if "time" in store and store.is_node_attr("time") else None


def _edge_time(store: Any) -> Any:
    if "edge_time" in store:
        return store.edge_time
    return store.time if "time" in store and store.is_edge_attr("time") else None


def _rows(store: Any, name: str, ids: Tensor) -> dict[str, Tensor]:
    return {name: store[name].detach()[ids].cpu()} if name in store else {}


def _save(content: Any, path: Path) -> None:
    """None leaves no file, not even one of an earlier partitioning."""
    path.parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)  # A process that has mapped the old file keeps it whole.
    if content is not None:
        torch.save(content, path)
