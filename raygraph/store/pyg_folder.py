"""Reading the folder that PyG's `Partitioner` writes. See docs/formats.md.

In a heterogeneous folder, some ids count on from the types before them. Here all count from 0.
"""

import json
import pickle
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from raygraph.errors import InputError, RaygraphError, require_integer
from raygraph.store.location import Location
from raygraph.store.manifest import digest_of
from raygraph.store.schema import Attribute, Group, NodeType, RowType, group_of, row_type_of
from raygraph.store.source import IdIndex, check_rows
from raygraph.tensors import as_stored, dtype_name

META = "META.json"
# PyG cannot load a type that has no rows in a part, so those are kept where it does not look.
WITHOUT_ROWS = "empty_feats.pt"
WHOLE = "time"  # the node attribute that each part has for all nodes
# torch cannot fill a defaultdict, which PyG saves, so each loads as a plain dict.
_ALLOWED: list[Any] = [dict, (lambda *_: {}, "collections.defaultdict")]
_LOADING = threading.Lock()


class PartEdges(NamedTuple):
    edge_id: Tensor
    edge_index: Tensor
    size: tuple[int, int]


@dataclass
class PartRows:
    ids: Tensor
    values: dict[str, Tensor] = field(default_factory=dict)
    whole: dict[str, Tensor] = field(default_factory=dict)  # by id and not by place


def map_file(group: Group) -> str:
    """The file with the owner of each of a type's rows."""
    if isinstance(group, tuple):
        return f"edge_map/{'__'.join(group)}.pt" if len(group) == 3 else "edge_map.pt"
    return "node_map.pt" if group is None else f"node_map/{group}.pt"


class PygFolder:
    """A `Source`. Tensors are private mappings of local files: a change stays in this process."""

    def __init__(self, root: Location) -> None:
        self.root = root
        try:
            with (root / META).open() as file:
                self.meta: dict[str, Any] = json.loads(file.read())
            self.num_partitions = require_integer("num_parts", self.meta["num_parts"], minimum=1)
            self.typed = bool(self.meta["is_hetero"])
            self.node_groups: list[Any] = self.meta["node_types"] if self.typed else [None]
            edge_types = self.meta["edge_types"] if self.typed else [(None, None)]
            self.edge_groups: list[Any] = [tuple(each) for each in edge_types]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{root} is not a folder of partitions, or only a half-written one: it has no "
                f"valid {META} ({error})."
            ) from error
        self._loaded: dict[Any, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_loaded": {}}

    @cached_property
    def fingerprint(self) -> str:
        files = self.root.listing(recursive=True)
        return digest_of(
            {name: [info.size, info.mtime_ns] for name, info in files.items() if info.is_file}
        )

    def book(self, group: Group) -> Tensor:
        """The owner of each row."""
        if (name := map_file(group)) not in self._loaded:
            self._loaded[name] = book = self._load(name)
            if (unknown := book[(book < 0) | (book >= self.num_partitions)]).numel():
                del self._loaded[name]
                raise InputError(
                    f"{self.root / name} names partition {unknown[0]}, but there are only "
                    f"{self.num_partitions}, numbered from 0."
                )
        return self._loaded[name]

    def books(self) -> list[Any]:
        """For nodes and for edges, as PyG's stores have them."""
        return [
            {group: self.book(group) for group in groups} if self.typed else self.book(groups[0])
            for groups in (self.node_groups, self.edge_groups)
        ]

    def edges(self, part: int) -> dict[Any, PartEdges]:
        stored, edges, offset = self._by_group(part, "graph.pt", (None, None)), {}, 0
        for group in self.edge_groups:
            if (entry := stored.get(group)) is not None:
                pairs = torch.stack([entry["row"], entry["col"]])
                edges[group] = PartEdges(entry["edge_id"] - offset, pairs, tuple(entry["size"]))
            offset += len(self.book(group))
        return edges

    def rows(self, part: int) -> dict[Group, PartRows]:
        if part not in self._loaded:
            self._loaded[part] = self._read_rows(part)
        return self._loaded[part]

    @cached_property
    def row_types(self) -> list[RowType]:
        types = []
        for number, group in enumerate(self.node_groups + self.edge_groups):
            parts = (self.rows(part).get(group) for part in range(self.num_partitions))
            first = next((rows for rows in parts if rows is not None and len(rows.ids)), None)
            attributes = [
                Attribute(name=name, dtype=dtype_name(values), shape=list(values.shape[1:]))
                for name, values in (first.values | first.whole if first else {}).items()
            ]
            types.append(row_type_of(group, number, len(self.book(group)), attributes))
        return types

    def owners(self, rows: RowType, ids: np.ndarray) -> np.ndarray:
        check_rows(rows, ids)
        return self.book(group_of(rows, typed=self.typed)).numpy().take(ids)

    def read(self, partition: int, rows: RowType, name: str, ids: np.ndarray) -> np.ndarray:
        group = group_of(rows, typed=self.typed)
        own = self.rows(partition).get(group, PartRows(torch.empty(0, dtype=torch.int64)))
        if name in own.whole:
            return as_stored(own.whole[name]).take(ids, axis=0)
        if (partition, group) not in self._loaded:
            owner = f"part {partition} of {self.root}"
            self._loaded[partition, group] = IdIndex(own.ids.numpy(), owner)
        places = self._loaded[partition, group].places(ids)
        return as_stored(own.values[name]).take(places, axis=0)

    def degree(self, rows: RowType) -> np.ndarray:
        degree = np.zeros(rows.count, np.int64)
        for part in range(self.num_partitions if isinstance(rows, NodeType) else 0):
            for group, edges in self.edges(part).items():
                if group[0] in (None, rows.name):
                    degree += np.bincount(edges.edge_index[0].numpy(), minlength=rows.count)
        return degree

    def _read_rows(self, part: int) -> dict[Group, PartRows]:
        entries = self._by_group(part, "node_feats.pt", None, optional=True)
        entries |= self._by_group(part, "edge_feats.pt", (None, None), optional=True)
        if (self.root / f"part_{part}/{WITHOUT_ROWS}").is_file():
            entries |= self._load(f"part_{part}/{WITHOUT_ROWS}")
        found = {}
        for group, entry in entries.items():
            values = {k: v for k, v in entry.get("feats", {}).items() if not self._is_filler(v)}
            if "edge_time" in entry:
                values["edge_time"] = entry["edge_time"]
            ids = entry.get("id", entry.get("global_id"))
            if ids is None and not values:
                continue
            ids = self.edges(part)[group].edge_id if ids is None else ids
            for name, tensor in values.items():
                if len(tensor) != len(ids):
                    raise InputError(
                        f'Part {part} of {self.root} has {len(tensor)} rows of "{name}" for '
                        f"{len(ids)} ids. Partition the graph again."
                    )
            found[group] = PartRows(ids, values, {WHOLE: entry[WHOLE]} if WHOLE in entry else {})
        return found

    def _is_filler(self, values: Tensor | None) -> bool:
        """PyG writes None, or NaN if other types have the attribute, where there are no values."""
        if values is None:
            return True
        could_be = self.typed and values.is_floating_point() and values.numel() > 0
        return bool(could_be and values[0].isnan().all() and values.isnan().all())

    def _by_group(
        self, part: int, file: str, plain: Group, *, optional: bool = False
    ) -> dict[Any, Any]:
        if require_integer("The partition", part, minimum=0) >= self.num_partitions:
            raise InputError(f"{self.root} has no partition {part}, only {self.num_partitions}.")
        name = f"part_{part}/{file}"
        if (
            optional
            and (self.root / f"part_{part}").is_folder()
            and not (self.root / name).is_file()
        ):
            return {}
        return dict(self._load(name)) if self.typed else {plain: self._load(name)}

    def _load(self, name: str) -> Any:
        file = self.root / name
        try:
            with file.on_disk() as path, _only_plain_containers():
                return torch.load(path, "cpu", weights_only=True, mmap=True)
        except pickle.UnpicklingError as error:
            raise RaygraphError(
                f"{file} holds more than tensors and plain containers, so it was not loaded."
            ) from error
        except (OSError, RuntimeError, EOFError) as error:
            raise RaygraphError(f"Cannot read {file}: {error}") from error


@contextmanager
def _only_plain_containers() -> Iterator[None]:
    """Sets aside what others have allowed, such as the real defaultdict, which PyG allows."""
    with _LOADING:
        others = torch.serialization.get_safe_globals()
        torch.serialization.clear_safe_globals()
        try:
            with torch.serialization.safe_globals(_ALLOWED):
                yield
        finally:
            torch.serialization.add_safe_globals(others)
