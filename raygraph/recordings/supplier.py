"""The supplier of windows: it reads them, and on a graph cuts them to a subgraph."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph.batching.executor import Shared
from raygraph.batching.schedule import once_per_epoch
from raygraph.errors import InputError
from raygraph.importing.readers import cells
from raygraph.kernels.csr import offsets_of
from raygraph.recordings.batches import WindowBatches
from raygraph.recordings.grid import Spans
from raygraph.recordings.series import TIME, Series
from raygraph.store.manifest import digest_of
from raygraph.store.plan import Arrays
from raygraph.streaming.joining import JoinFeatures

Fields = dict[str, Any]  # what a batch has beside its windows and its subgraph


class Source(Protocol):
    def __call__(self, batches: list[Spans], nodes: np.ndarray | None) -> Iterator[Fields]:
        """Unless it is a dataset's, each field is a dict of arrays."""


@dataclass(frozen=True)
class FromDataset:
    dataset: Any
    collate: Callable[[list[Any]], Any] | None

    def __call__(self, batches: list[Spans], nodes: np.ndarray | None) -> Iterator[Fields]:
        from torch.utils.data import default_collate

        for windows in batches:
            samples = [
                self.dataset[w] if nodes is None else self.dataset[w, nodes] for w in windows
            ]
            yield {"data": (self.collate or default_collate)(samples)}


@dataclass(frozen=True)
class FromSeries:
    """`node_names` are the graph's ids as text, by which columns can be named."""

    series: dict[str, Series]
    node_names: pa.Array | None

    def __call__(self, batches: list[Spans], nodes: np.ndarray | None) -> Iterator[Fields]:
        windows = [window for each in batches for window in each]
        start, end, slack = (
            np.concatenate([getattr(b, n) for b in batches]) for n in ("start", "end", "slack")
        )
        first = offsets_of(np.array([*map(len, batches)]))
        found: list[Fields] = [{} for _ in batches]
        for name, series in self.series.items():
            columns, by_node = self._columns(name, series, nodes)
            # A sample on a border belongs to the later window, however the border was rounded.
            tables = series.read(
                [w.recording_id for w in windows], start - slack, end - slack, columns + by_node
            )
            for fields, low, high in zip(found, first, first[1:], strict=False):
                fields[name] = self._padded(
                    tables[low:high], start[low:high], columns, by_node, nodes
                )
        return iter(found)

    def _columns(
        self, name: str, series: Series, nodes: np.ndarray | None
    ) -> tuple[list[str], list[str]]:
        """Those that are not named after a node, and those of the given nodes."""
        if self.node_names is None or nodes is None:
            return series.columns, []
        is_node = np.asarray(pc.is_in(pa.array(series.columns, pa.string()), self.node_names))
        if 0 < is_node.sum() < len(self.node_names):
            absent = next(
                each for each in self.node_names.to_pylist() if each not in set(series.columns)
            )
            raise InputError(f'The series "{name}" has columns for nodes, but none for "{absent}".')
        others = [column for column, flag in zip(series.columns, is_node, strict=True) if not flag]
        return others, self.node_names.take(nodes).to_pylist() if is_node.any() else []

    def _padded(
        self,
        tables: list[pa.Table],
        start: np.ndarray,
        columns: list[str],
        by_node: list[str],
        nodes: np.ndarray | None,
    ) -> Arrays:
        lengths, rows = np.array([len(table) for table in tables]), pa.concat_tables(tables)
        mask = np.arange(lengths.max()) < lengths[:, None]
        flat = {TIME: rows[TIME].to_numpy() - np.repeat(start, lengths)}
        for column in columns:
            values = flat[column] = _numpy(column, cells.plain(rows[column]))
            if nodes is not None and values.shape[1:] == (len(self.node_names or ()),):
                flat[column] = values[:, nodes]
        if by_node:
            flat["values"] = np.stack([rows[column].to_numpy() for column in by_node], 1)
        padded = {"mask": mask}
        for name, values in flat.items():
            padded[name] = np.zeros((*mask.shape, *values.shape[1:]), values.dtype)
            padded[name][mask] = values
        return padded


@dataclass(frozen=True)
class WindowSupplier:
    """On a graph, batch `n` has the windows of batch `n % count` on subgraph `n // count`."""

    split: str
    batches: WindowBatches
    source: Shared[Source]
    graph: JoinFeatures | None
    dumps: Callable[[object], bytes]
    # Unknown until read. Many batches in a task share the row groups that it reads.
    batch_bytes = 2 << 20

    @cached_property
    def digest(self) -> str:
        own, spans = self.batches, self.batches.intervals
        intervals = [
            repr(spans.recordings),
            *(a.tolist() for a in (spans.recording, spans.start, spans.end)),
        ]
        settings = own.length, own.step, own.batch_size, own.seed
        return digest_of([self.split, intervals, settings, self.graph and self.graph.digest])

    @property
    def num_outputs(self) -> Sequence[int]:
        nodes, sizes = self.graph.num_outputs if self.graph else [1], self.batches.sizes
        return [count * size for count in nodes for size in sizes]

    @property
    def varies(self) -> bool:
        return self.batches.step is None

    def __call__(
        self, epoch: int, numbers: Sequence[int], most: int | None = None
    ) -> Iterator[Arrays]:
        windows = once_per_epoch(self.digest, epoch, lambda: self.batches.windows(epoch))
        first = offsets_of(np.array(self.batches.sizes))
        count, made = len(first) - 1, {}
        for part, group in groupby(sorted(numbers), lambda number: number // count):
            own = list(group)
            arrays = self.graph.completed(next(self.graph(0, [part]))) if self.graph else {}
            nodes = arrays["n_id"].astype(np.int64) if self.graph else None
            places = [range(first[n % count], first[n % count + 1])[:most] for n in own]
            batches = [windows.take(slice(each.start, each.stop)) for each in places]
            for number, where, spans, fields in zip(
                own, places, batches, self.source.get()(batches, nodes), strict=True
            ):
                members = None if self.varies else self.batches.memberships(where)
                if members is not None:
                    members[:, 0] += part * len(self.batches.intervals)
                content = self.dumps((list(spans), members, fields))
                made[number] = arrays | {"windows": np.frombuffer(content, np.uint8)}
        return (made[number] for number in numbers)


def _numpy(name: str, values: pa.Array) -> np.ndarray:
    if not cells.is_vector(values.type):
        return values.to_numpy(zero_copy_only=False)
    widths = set(pc.list_value_length(values).to_pylist()) or {getattr(values.type, "list_size", 0)}
    if len(widths) > 1 or None in widths:
        raise InputError(f'The lists in the column "{name}" must all have one length.')
    return values.flatten().to_numpy(zero_copy_only=False).reshape(len(values), widths.pop())
