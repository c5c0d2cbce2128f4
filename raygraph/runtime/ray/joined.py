"""Stores that workers built in memory, as one `Source`.

Each worker writes its rows to a folder on its machine. Its actor maps them from there, so it can
restart, and go on serving after the worker has left.
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import ray

from raygraph.errors import InputError, RaygraphError
from raygraph.store.schema import Attribute, Group, RowType, row_type_of
from raygraph.store.source import IdIndex

# For each type: its ids, and each attribute's stored values and dtype.
Rows = dict[Group, tuple[np.ndarray, dict[str, tuple[np.ndarray, str]]]]


@dataclass(frozen=True)
class Member:
    """One worker's share. The files in `folder` are numbered by type and by attribute."""

    node: str
    folder: Path
    attributes: dict[Group, list[Attribute]]

    @staticmethod
    def write(folder: Path, rows: Rows) -> "Member":
        folder.mkdir(parents=True)
        attributes = {}
        for number, (group, (ids, columns)) in enumerate(rows.items()):
            np.save(folder / f"{number}.npy", ids)
            for place, (values, _) in enumerate(columns.values()):
                np.save(folder / f"{number}-{place}.npy", np.ascontiguousarray(values))
            attributes[group] = [
                Attribute(name=name, dtype=dtype, shape=list(values.shape[1:]))
                for name, (values, dtype) in columns.items()
            ]
        return Member(ray.get_runtime_context().get_node_id(), folder, attributes)

    def load(self, group: Group, name: str | None) -> np.ndarray:
        """An attribute, or the ids for None."""
        stem = str(list(self.attributes).index(group))
        if name is not None:
            stem += f"-{[attribute.name for attribute in self.attributes[group]].index(name)}"
        try:
            return np.asarray(np.load(self.folder / f"{stem}.npy", mmap_mode="r"))
        except OSError as error:
            raise RaygraphError(
                f"A worker's rows were lost with its machine {self.node[:8]}, which had the only "
                "copy. Build and serve them again, or serve them from shared storage."
            ) from error

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


@dataclass
class JoinedStores:
    members: list[Member]
    row_types: list[RowType]
    groups: dict[str, Group]  # by folder, as the books are
    books: dict[str, ray.ObjectRef]  # an index of all ids, and each one's owner
    fingerprint: str = ""
    _loaded: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls, members: Sequence[Member], ids: Sequence[dict[Group, np.ndarray]]
    ) -> "JoinedStores":
        joined = cls(list(members), [], {}, {})
        for number, group in enumerate(dict.fromkeys(group for own in ids for group in own)):
            shares = [own.get(group, np.empty(0, np.int64)) for own in ids]
            everything = np.concatenate(shares)
            index = IdIndex(everything, f"the union of the workers' stores for group {group!r}")
            owners = np.repeat(np.arange(len(ids), dtype=np.int32), [len(own) for own in shares])
            holders = [member for member, own in zip(members, shares, strict=True) if len(own)]
            count = int(everything.max(initial=-1)) + 1
            rows = row_type_of(group, number, count, _common_attributes(group, holders))
            joined.row_types.append(rows)
            joined.groups[rows.folder], joined.books[rows.folder] = group, ray.put((index, owners))
        return joined

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_loaded": {}}

    @property
    def num_partitions(self) -> int:
        return len(self.members)

    @property
    def typed(self) -> bool:
        return any(group not in (None, (None, None)) for group in self.groups.values())

    def owners(self, rows: RowType, ids: np.ndarray) -> np.ndarray:
        if rows.folder not in self._loaded:
            self._loaded[rows.folder] = ray.get(self.books[rows.folder])
        index, owners = self._loaded[rows.folder]
        return owners.take(index.places(ids))

    def read(self, partition: int, rows: RowType, name: str, ids: np.ndarray) -> np.ndarray:
        member, group = self.members[partition], self.groups[rows.folder]
        if (partition, group) not in self._loaded:
            self._loaded[partition, group] = IdIndex(member.load(group, None), f"store {partition}")
        if (partition, group, name) not in self._loaded:
            self._loaded[partition, group, name] = member.load(group, name)
        places = self._loaded[partition, group].places(ids)
        return self._loaded[partition, group, name].take(places, axis=0)

    def degree(self, rows: RowType) -> None:
        return None


def _common_attributes(group: Group, holders: Sequence[Member]) -> list[Attribute]:
    layouts = [{a.name: (a.dtype, a.shape) for a in member.attributes[group]} for member in holders]
    for layout in layouts:
        if layout != layouts[0]:
            raise InputError(
                f"The workers' stores disagree on the attributes of group {group!r}: one has "
                f"{layouts[0]}, and another {layout}."
            )
    return holders[0].attributes[group] if holders else []
