"""Text through a pretrained sentence model. Its name is stored, and its weights are not."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph.errors import InputError
from raygraph.importing.encoders.bags import LENGTH
from raygraph.importing.encoders.fitted import Encoder
from raygraph.importing.readers import cells

DEFAULT_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_PROBE = "A graph has nodes and edges."

_device: ContextVar[str | None] = ContextVar("device", default="cpu")  # None is the best there is.


@contextmanager
def on_any_gpu() -> Iterator[None]:
    """Outside of this block models stay on the CPU, since a task has claimed no GPU."""
    token = _device.set(None)
    try:
        yield
    finally:
        _device.reset(token)


def fit_sentences(column: str, model: str) -> Encoder:
    probe = _probe(model)
    return Encoder(column, "sentence", len(probe), {"model": model, "probe": probe.tolist()})


def encode_sentences(encoder: Encoder, values: pa.Array) -> np.ndarray:
    name, probe = encoder.settings["model"], encoder.settings["probe"]
    if len(_probe(name)) != len(probe) or not np.allclose(_probe(name), probe, atol=1e-3):
        raise InputError(
            f'The sentence model {name} is not the one that encoded "{encoder.column}". Restore '
            "it, or import and train again."
        )
    encoded = pc.dictionary_encode(cells.trimmed(values.cast(pa.large_string())))
    rows = np.zeros((len(encoded.dictionary) + 1, encoder.width), np.float32)  # and a gap's
    if len(encoded.dictionary):
        rows[:-1] = _model(name).encode(encoded.dictionary.to_pylist(), normalize_embeddings=True)
    return LENGTH * rows[encoded.indices.fill_null(-1).to_numpy()]


@cache
def _probe(name: str) -> np.ndarray:
    """What tells this model from a later one of the same name."""
    return _model(name).encode(_PROBE, normalize_embeddings=True)


def _model(name: str) -> Any:
    return _loaded(name, _device.get())


@cache
def _loaded(name: str, device: str | None) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise InputError(
            "A sentence model needs an extra: pip install 'raygraph[sentence]'. The kind text "
            "needs none."
        ) from error
    try:
        return SentenceTransformer(name, device=device, trust_remote_code=False)
    except (OSError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"Cannot load the sentence model {name}: {reason}") from error
