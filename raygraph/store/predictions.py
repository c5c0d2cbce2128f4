"""The predictions, in the input's order: one Parquet file, or a folder of parts."""

import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from raygraph import progress
from raygraph.errors import RaygraphError
from raygraph.kernels.csr import offsets_of
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.publish import (
    SCRATCH_PREFIX,
    check_lasting,
    check_writable,
    hidden_folder,
    publish_file,
    visible_entries,
)
from raygraph.store.schema import DATES, SPLITS, is_labelled

_MARK = b"raygraph.predictions"
_SOURCE = b"raygraph.source"  # a digest of the weights, the graph and the choice of columns
_PART = re.compile(r"part-\d{6}\.parquet")
_FINISHED = "_SUCCESS"  # as Spark and Hadoop mark a whole folder


def check_replaceable(file: Location) -> None:
    """Only earlier predictions, which can be made again, are ever written over."""
    if file.is_folder():
        raise RaygraphError(f"{file} is a folder. Name a file, such as predictions.parquet.")
    if not file.is_file() or file.info().size == 0:
        return
    if not is_predictions(file):
        raise RaygraphError(
            f"{file} exists and holds something other than raygraph's predictions, which "
            "raygraph will not touch. Choose another file."
        )


def check_parts_replaceable(folder: Location) -> None:
    check_lasting(folder)
    if folder.is_file():
        raise RaygraphError(f"{folder} is a file. Choose a new or empty folder.")
    for name in visible_entries(folder):
        is_part = _PART.fullmatch(name) and is_predictions(folder / name)
        if not is_part and name != _FINISHED:
            raise RaygraphError(
                f"{folder} is a folder that holds something other than raygraph's predictions "
                f"({name}), which raygraph will not touch. Name a file, or a new or empty folder."
            )


def is_predictions(file: Location) -> bool:
    return _MARK in _footer(file)


def is_made_from(file: Location, source: str) -> bool:
    return _footer(file).get(_SOURCE) == source.encode()


def count_rows(file: Location) -> int:
    with file.open() as source:
        return int(parquet.read_metadata(source).num_rows)


def _footer(file: Location) -> dict[bytes, bytes]:
    try:
        with file.open() as source:
            return parquet.read_metadata(source).metadata or {}
    except (pa.ArrowException, OSError):
        return {}


def publish_predictions(file: Location, groups: Iterable[pa.RecordBatch], source: str) -> None:
    with publish_file(file) as staged:
        _write(staged, groups, source)
        check_replaceable(file)


@contextmanager
def publish_parts(folder: Location) -> Iterator[Location]:
    """Yields a hidden folder for `write_part`. If the block succeeds, its parts are `folder`'s."""
    existed, outbox = folder.is_folder(), folder / f"{SCRATCH_PREFIX}{uuid.uuid4().hex}"
    scratch, is_only_copy = None, False
    try:
        check_writable(outbox)
        if folder.local is not None:
            scratch = hidden_folder(folder.local)
            outbox = folder / scratch.path.name
        yield outbox
        check_parts_replaceable(folder)
        is_only_copy = True
        for name in sorted(visible_entries(folder), key=lambda name: name != _FINISHED):
            (folder / name).remove()
        for name in visible_entries(outbox):
            _copy(outbox / name, folder / name)
        (folder / _FINISHED).touch()
        is_only_copy = False
    finally:
        if is_only_copy:
            progress.warn(f"{folder} is not whole. All of the new predictions are in {outbox}.")
            if scratch is not None:
                scratch.keep()
        else:
            with suppress(OSError):
                outbox.remove()
                if scratch is not None:
                    scratch.close()
                if not existed and not folder.listing():
                    folder.remove()


def _copy(part: Location, place: Location) -> None:
    """Object storage copies by itself, and so does a local disk that has links."""
    with suppress(OSError):
        if part.local and place.local:
            return place.local.hardlink_to(part.local)
    return part.filesystem.copy_file(part.path, place.path)


def write_part(folder: Location, number: int, rows: pa.RecordBatch) -> None:
    with publish_file(folder / f"part-{number:06}.parquet") as staged:
        _write(staged, [rows], "")


def _write(path: Path, groups: Iterable[pa.RecordBatch], source: str) -> None:
    first = next(groups := iter(groups))
    with parquet.ParquetWriter(path, first.schema) as writer:
        for group in chain([first], groups):
            writer.write_batch(group)
        mark(writer)
        writer.add_key_value_metadata({_SOURCE: source})


def mark(writer: parquet.ParquetWriter) -> None:
    """Not in the schema, where it would pass on to a user's own tables made from this one."""
    writer.add_key_value_metadata({_MARK: b"1"})


def prediction_rows(
    keys: Mapping[str, pa.Array],
    found: Mapping[str, np.ndarray],
    task: str,
    classes: pa.Array | None,
    *,
    probabilities: bool,
) -> pa.RecordBatch:
    columns = dict(keys)
    if task == "regression":
        values = found["values"]
        columns["prediction"] = pa.array(values[:, 0]) if values.shape[1] == 1 else _vectors(values)
    elif task == "multilabel":
        values = found["values"]
        columns["prediction"] = _chosen(values > 0.5, classes)
        columns["score"] = pa.array(np.maximum(values, 1 - values).min(1))
    elif classes is not None:
        columns |= {"prediction": classes.take(found["best"]), "score": pa.array(found["score"])}
    if probabilities:
        columns["probabilities"] = _vectors(found["values"])
    if "embedding" in found:
        columns["embedding"] = _vectors(found["embedding"])
    if "probability" in found:  # Last, so that the other columns keep their places.
        columns["probability"] = pa.array(found["probability"])
    return pa.record_batch(columns)


def time_column(store: GraphStore, times: np.ndarray) -> pa.Array:
    """Dates come back as timestamps, in UTC."""
    return pa.array(times, pa.timestamp("us") if store.time_unit == DATES else None)


def label_columns(store: GraphStore, nodes: np.ndarray) -> dict[str, pa.Array]:
    """`label`, in the form of `prediction`, and `split`. Null where a node has none."""
    kind, target = store.nodes, store.nodes.target
    assert target is not None
    y, classes = np.asarray(store.target(kind))[nodes], store.classes(kind)
    absent = ~is_labelled(y, categorical=target.categorical)
    if target.categorical and classes is not None:
        label = classes.take(pa.array(y, mask=absent))
    else:
        y = y.reshape(len(y), target.width)
        if target.task == "multilabel":
            label = _chosen(y == 1, classes)
        else:
            label = pa.array(y[:, 0]) if target.width == 1 else _vectors(y)
        label = label.take(pa.array(np.arange(len(y)), mask=absent))
    number = np.full(len(nodes), -1)
    for place, split in enumerate(SPLITS):
        number[store.in_split(kind, split, nodes)] = place
    return {"label": label, "split": pa.array(SPLITS).take(pa.array(number, mask=number < 0))}


def _chosen(is_chosen: np.ndarray, classes: pa.Array | None) -> pa.Array:
    """Each row's names, or without any a 0 or 1 for each label."""
    if classes is None:
        return _vectors(is_chosen.astype(np.int8))
    offsets = offsets_of(is_chosen.sum(1)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, classes.take(np.nonzero(is_chosen)[1]))


def _vectors(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(matrix.reshape(-1), matrix.shape[1])
