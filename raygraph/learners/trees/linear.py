"""The linear parts: projections of wide features, and a ridge regression on the whole table.

Trees split one column at a time, and so are slow to learn what is spread over hundreds of them, as
in text. The regression's scores are therefore among their columns.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from raygraph.scoped import sklearn_leaving_no_trace

_FOLDS = 5
_PENALTIES = (1e-3, 1e-2, 0.1, 1.0, 10.0)  # for each row
_FURTHEST = 6.0  # standard deviations
_LARGEST_UNSCALED = 4.0


@contextmanager
def _on_one_thread() -> Iterator[None]:
    """With more, the rounding would depend on the machine, and with it which splits trees take."""
    with threadpool_limits(1, "blas"):
        yield


@sklearn_leaving_no_trace()
def projection_of(x: np.ndarray, width: int) -> np.ndarray:
    """Onto the rows' principal components. Columns far above unit size are scaled first."""
    from sklearn.utils.extmath import randomized_svd

    scale = 1 / np.where((spread := x.std(0)) > _LARGEST_UNSCALED, spread, 1)
    with _on_one_thread():
        components = randomized_svd((x - x.mean(0)) * scale, width, n_iter=3, random_state=0)[2]
    return (components * scale).T.astype(np.float32)


class Ridge(NamedTuple):
    shift: np.ndarray
    scale: np.ndarray
    weights: np.ndarray
    bias: np.ndarray

    @classmethod
    @_on_one_thread()
    def fit(cls, table: np.ndarray, targets: np.ndarray) -> tuple["Ridge", np.ndarray]:
        """Also returns each row's scores from the other folds, which are as good as a new row's."""
        spread = table.std(0, dtype=np.float64)
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-6)
        bias = np.nansum(targets, 0, np.float64) / np.isfinite(targets).sum(0).clip(1)
        ridge = cls(table.mean(0, np.float64), scale, np.empty(0), bias)
        y = np.nan_to_num(targets - bias).astype(np.float32)
        folds = [slice(fold, None, _FOLDS) for fold in range(_FOLDS)]
        grams, products = [], []
        for rows in folds:
            x = ridge._standardized(table[rows], np.float32)
            grams.append((x.T @ x).astype(np.float64))
            products.append((x.T @ y[rows]).astype(np.float64))
        gram, product = np.sum(grams, 0), np.sum(products, 0)
        scores = np.empty((len(_PENALTIES), *y.shape), np.float32)
        for rows, own_gram, own_product in zip(folds, grams, products, strict=True):
            x = ridge._standardized(table[rows], np.float32)
            for place, penalty in enumerate(_PENALTIES):
                weights = _solved(gram - own_gram, product - own_product, penalty * len(table))
                scores[place, rows] = x @ weights.astype(np.float32)
        best = int(np.argmin([np.square(each - y).sum(dtype=np.float64) for each in scores]))
        weights = _solved(gram, product, _PENALTIES[best] * len(table))
        return ridge._replace(weights=weights), (scores[best] + bias).astype(np.float32)

    def scores(self, table: np.ndarray) -> np.ndarray:
        """In float64, so that a row's result does not depend on the rows beside it."""
        return (self._standardized(table, np.float64) @ self.weights + self.bias).astype(np.float32)

    def _standardized(self, table: np.ndarray, dtype: type) -> np.ndarray:
        x: np.ndarray = table.astype(dtype)
        x -= self.shift.astype(dtype)
        x *= self.scale.astype(dtype)
        return x.clip(-_FURTHEST, _FURTHEST, out=x)


def _solved(gram: np.ndarray, product: np.ndarray, penalty: float) -> np.ndarray:
    from scipy import linalg

    factor = linalg.cho_factor(gram + penalty * np.eye(len(gram)), check_finite=False)
    return linalg.cho_solve(factor, product, check_finite=False)
