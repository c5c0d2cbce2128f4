"""Whether one column gives the label away. This only warns, and changes no encoder."""

import warnings

import numpy as np

from raygraph.store.columns import Column
from raygraph.store.schema import is_labelled

_MOST_ROWS = 4000
_FEWEST_ERRORS = 10  # of the best constant guess. With fewer, luck can remove them all.
_SHARE_OF_ERROR_LEFT = 0.05


class LeakCheck:
    """A decision tree learns the label from half of some rows, and is tried on the others."""

    def __init__(self, target: Column, count: int, rows: np.ndarray) -> None:
        """`rows` are those of the sample, in its order."""
        self._is_classes = target.attribute.categorical
        wanted = np.sort(rows[: 4 * _MOST_ROWS])
        start, parts = 0, []
        for chunk in target.read(0, count):
            parts.append(chunk[wanted[(wanted >= start) & (wanted < start + len(chunk))] - start])
            start += len(chunk)
        y = np.concatenate(parts)[wanted.searchsorted(rows[: len(wanted)])]
        self.places = np.flatnonzero(is_labelled(y, categorical=self._is_classes))[:_MOST_ROWS]
        self._y = np.nan_to_num(y[self.places])

    def is_given_away_by(self, x: np.ndarray) -> bool:
        """`x` has the features of the sample's rows at `places`."""
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        seen, unseen = self._y[::2], self._y[1::2]
        if len(unseen) < 2 * _FEWEST_ERRORS:
            return False
        tree = DecisionTreeClassifier if self._is_classes else DecisionTreeRegressor
        with warnings.catch_warnings(action="ignore"):  # about labels with many classes
            score = tree(random_state=0).fit(x[::2], seen).score(x[1::2], unseen)
        if not self._is_classes:
            return bool(np.ptp(unseen, axis=0).all() and 1 - score < _SHARE_OF_ERROR_LEFT / 5)
        errors = len(unseen) - np.bincount(unseen).max()
        left = (1 - score) * len(unseen)
        return bool(errors >= _FEWEST_ERRORS and left < _SHARE_OF_ERROR_LEFT * errors)
