"""The predictions file: Parquet with `id`, `prediction` and `score`, in the input's order."""

from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from raygraph.errors import RaygraphError
from raygraph.kernels.csr import offsets_of
from raygraph.store.location import Location

_MARK = b"raygraph.predictions"
_SOURCE = b"raygraph.source"  # a digest of the weights, the graph and the choice of columns


def check_replaceable(file: Location) -> None:
    """Only earlier predictions, which can be made again, are ever written over."""
    if file.is_folder():
        raise RaygraphError(f"{file} is a folder. Name a file, such as predictions.parquet.")
    if not file.is_file() or file.info().size == 0:
        return
    if _MARK not in _footer(file):
        raise RaygraphError(
            f"{file} exists and holds something other than raygraph's predictions, which "
            "raygraph will not touch. Choose another file."
        )


def is_made_from(file: Location, source: str) -> bool:
    return _footer(file).get(_SOURCE) == source.encode()


def _footer(file: Location) -> dict[bytes, bytes]:
    try:
        with file.open() as source:
            return parquet.read_metadata(source).metadata or {}
    except (pa.ArrowException, OSError):
        return {}


def write_predictions(path: Path, groups: Iterable[pa.RecordBatch], source: str) -> None:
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
    ids: pa.Array,
    found: Mapping[str, np.ndarray],
    task: str,
    classes: pa.Array | None,
    *,
    probabilities: bool,
) -> pa.RecordBatch:
    columns = {"id": ids}
    if task == "regression":
        values = found["values"]
        columns["prediction"] = pa.array(values[:, 0]) if values.shape[1] == 1 else _vectors(values)
    elif task == "multilabel":
        values = found["values"]
        chosen = values > 0.5
        if classes is None:
            columns["prediction"] = _vectors(chosen.astype(np.int8))
        else:
            names = classes.take(np.nonzero(chosen)[1])
            columns["prediction"] = pa.ListArray.from_arrays(
                offsets_of(chosen.sum(1)).astype(np.int32), names
            )
        columns["score"] = pa.array(np.maximum(values, 1 - values).min(1))
    elif classes is not None:
        columns |= {"prediction": classes.take(found["best"]), "score": pa.array(found["score"])}
    if probabilities:
        columns["probabilities"] = _vectors(found["values"])
    if "embedding" in found:
        columns["embedding"] = _vectors(found["embedding"])
    return pa.record_batch(columns)


def _vectors(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(matrix.reshape(-1), matrix.shape[1])
