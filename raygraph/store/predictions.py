"""The predictions file: Parquet with `id`, `prediction` and `score`, in the input's order."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from raygraph.errors import RaygraphError
from raygraph.store.location import Location

_MARK = b"raygraph.predictions"
_ROWS_PER_GROUP = 1 << 20


def check_replaceable(file: Location) -> None:
    """Only earlier predictions, which can be made again, are ever written over."""
    if file.is_folder():
        raise RaygraphError(f"{file} is a folder. Name a file, such as predictions.parquet.")
    if not file.is_file() or file.info().size == 0:
        return
    try:
        with file.open() as source:
            ours = _MARK in (parquet.read_metadata(source).metadata or {})
    except (pa.ArrowException, OSError):
        ours = False
    if not ours:
        raise RaygraphError(
            f"{file} exists and holds something other than raygraph's predictions, which "
            "raygraph will not touch. Choose another file."
        )


def write_predictions(
    path: Path, ids: pa.Array, classes: pa.Array, predicted: np.ndarray, scores: np.ndarray
) -> None:
    schema = pa.schema({"id": ids.type, "prediction": classes.type, "score": pa.float32()})
    with parquet.ParquetWriter(path, schema) as writer:
        for start in range(0, len(ids), _ROWS_PER_GROUP):
            rows = slice(start, start + _ROWS_PER_GROUP)
            columns = [ids[rows], classes.take(predicted[rows]), pa.array(scores[rows])]
            writer.write_batch(pa.record_batch(columns, schema=schema))
        # Not in the schema, where it would pass on to a user's own tables made from this one.
        writer.add_key_value_metadata({_MARK: b"1"})
