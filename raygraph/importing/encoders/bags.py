"""Categories, tags and text. A cell is a bag of tokens, and its features the sum of their vectors.

A few categories or tags each get a column of their own. Otherwise the vectors come from latent
semantic analysis: TF-IDF of the tokens and of their character n-grams, reduced by an SVD.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph.importing.encoders.fitted import Encoder
from raygraph.importing.readers import cells
from raygraph.kernels.csr import offsets_of
from raygraph.scoped import sklearn_leaving_no_trace

LENGTH = 4.0  # of a row of vectors, which then weighs as much as 16 numbers
_WIDTHS = {"category": 64, "tags": 64, "text": 256}
_WIDTH_OF_A_CODE = 32
_WEIGHT_OF_A_WHOLE_TOKEN = 2
_MOST_TERMS = 1 << 15
_MOST_CHARACTERS = 4096
_MOST_FITTED_BYTES = 4 << 20
# Scripts without spaces between words are cut into pairs of characters.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"


@sklearn_leaving_no_trace()
def fit_bag(column: str, kind: str, sample: pa.Array) -> Encoder:
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfTransformer
    from threadpoolctl import threadpool_limits

    bags = bags_of(kind, sample)
    bags = bags[: max(len(bags) * _MOST_FITTED_BYTES // (bags.nbytes + 1), 1)]
    counts, tokens = _counts(bags)
    is_few = kind != "text" and len(tokens) <= _WIDTHS[kind]
    settings: dict[str, Any] = {"ngrams": kind != "tags" and not is_few}
    hashed = _hashed(tokens, settings)
    terms = np.unique(hashed.indices).astype(np.int64)
    if is_few or len(terms) < 2:
        settings["length"] = None
        return Encoder(column, kind, len(terms), settings, terms, np.eye(len(terms), dtype="f2"))
    counts = counts @ _among(hashed, terms)
    frequent = np.sort(np.argsort(-counts.getnnz(0), kind="stable")[:_MOST_TERMS])
    weights = TfidfTransformer().fit(counts := counts[:, frequent])
    svd = TruncatedSVD(min(_WIDTHS[kind], *counts.shape), n_iter=2, random_state=0)
    # With more threads, the result would depend on the machine.
    with threadpool_limits(1), np.errstate(invalid="ignore", divide="ignore"):
        vectors = svd.fit(weights.transform(counts)).components_.T * weights.idf_[:, None]
    if kind == "category":
        whole = _among(_hashed(tokens, {"ngrams": False}), terms[frequent]).getnnz(0) > 0
        vectors = np.hstack([vectors, _codes(whole & (counts.getnnz(0) > 1), counts @ vectors)])
    settings["length"] = LENGTH
    return Encoder(column, kind, vectors.shape[1], settings, terms[frequent], vectors.astype("f2"))


def bag_encoding(encoder: Encoder) -> Callable[[pa.Array], np.ndarray]:
    """A gap, and a token of which no part was seen, add nothing."""
    vectors, length = encoder.vectors.astype(np.float32), encoder.settings["length"]

    def encode(values: pa.Array) -> np.ndarray:
        counts, tokens = _counts(bags_of(encoder.kind, values))
        rows = counts @ (_among(_hashed(tokens, encoder.settings), encoder.terms) @ vectors)
        if length is None:
            return np.minimum(rows, 1)
        return rows * (length / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-6))

    return encode


def bags_of(kind: str, values: pa.Array) -> pa.Array:
    """A list of strings for each cell, whether the table is typed or text."""
    if pa.types.is_nested(values.type):
        lists = values.cast(pa.large_list(pa.large_string()))
        if kind == "tags":
            return lists
        values = pc.binary_join(lists, pa.scalar(" ", pa.large_string()))
    text = pc.utf8_slice_codeunits(values.cast(pa.large_string()), 0, _MOST_CHARACTERS)
    if kind == "tags":
        text = pc.replace_substring_regex(text, r"""["']\s+["']""", ",")  # as numpy prints a list
        text = pc.replace_substring_regex(text, r"""^\s*[\[{]|[\]}]\s*$""", "")
        return pc.split_pattern_regex(text, "[,;|]")
    if kind == "category":  # pandas writes 3 as 3.0 in a column that has gaps.
        text = pc.replace_substring_regex(text, r"^\s*(-?\d+)\.0\s*$", r"\1")
        return pa.LargeListArray.from_arrays(np.arange(len(text) + 1), text)
    text = pc.replace_substring_regex(_folded(text), f"({_UNSPACED}{{1,2}})", r" \1 ")
    return pc.split_pattern_regex(text, r"[^\p{L}\p{M}\p{N}\p{So}]+")


def tokens_in(bags: pa.Array) -> pa.Array:
    """All of them in a row, with null for an empty one. "Pro." is "pro"."""
    return cells.trimmed(pc.utf8_rtrim(pc.utf8_trim(_folded(bags.flatten()), " \"'"), "."))


def _folded(text: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.utf8_normalize(text, "NFKC"))


def _codes(is_category: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Random signs that tell "10115" from "10116", and weigh about as much as `rows` do."""
    signs = np.random.default_rng(0).choice([-1, 1], (len(is_category), _WIDTH_OF_A_CODE))
    size = np.sqrt(np.square(rows).sum(1).mean() / _WIDTH_OF_A_CODE) / _WEIGHT_OF_A_WHOLE_TOKEN
    return signs * is_category[:, None] * size


def _counts(bags: pa.Array) -> tuple[Any, list[str]]:
    """A sparse matrix of cells by distinct tokens, and those tokens.

    A row's entries stay in the cell's order, so its sum is the same in any chunk.
    """
    from scipy.sparse import csr_matrix

    encoded = pc.dictionary_encode(tokens_in(bags))
    is_token = cells.is_valid(encoded)
    ends = offsets_of(pc.list_value_length(bags).fill_null(0).to_numpy())
    places = encoded.indices.drop_null().to_numpy()
    entries = np.ones(len(places), np.float32), places.copy(), offsets_of(is_token)[ends]
    return csr_matrix(entries, (len(bags), len(encoded.dictionary))), encoded.dictionary.to_pylist()


@cache  # Several threads may score at once, and only the first changes the process for a moment.
@sklearn_leaving_no_trace()
def _vectorizer() -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer

    return HashingVectorizer


def _hashed(tokens: list[str], settings: dict[str, Any]) -> Any:
    """Tokens by the hashes of their terms: the whole token, and any n-grams."""
    options = {"n_features": 1 << 30, "alternate_sign": False, "norm": None, "dtype": np.float32}
    tokens = [*tokens, ""]  # It takes no empty list.
    hashed = _vectorizer()(analyzer=lambda token: [f"<{token}>"], **options).transform(tokens)
    if settings["ngrams"]:
        ngrams = _vectorizer()(analyzer="char_wb", ngram_range=(3, 4), **options)
        hashed = _WEIGHT_OF_A_WHOLE_TOKEN * hashed + ngrams.transform(tokens)
    return hashed[:-1]


def _among(hashed: Any, terms: np.ndarray) -> Any:
    """With a column for each of `terms`, and without any other."""
    from scipy.sparse import csr_matrix

    is_known = np.isin(hashed.indices, terms)
    places = terms.searchsorted(hashed.indices[is_known])
    entries = hashed.data[is_known], places, offsets_of(is_known)[hashed.indptr]
    return csr_matrix(entries, (hashed.shape[0], len(terms)))
