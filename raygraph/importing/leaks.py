"""Refusing a column that gives the label away.

A decision tree learns the label from that column alone on half of some rows, and is tried on the
other half, both ways round. The check changes no encoder and no feature.
"""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.batching.schedule import mixed
from raygraph.errors import InputError
from raygraph.importing.encoders.rows import QUANTITIES, encoding, parser
from raygraph.importing.features import holds_vectors
from raygraph.importing.meaning.times import as_numbers
from raygraph.importing.node_features import Chosen
from raygraph.scoped import sklearn_leaving_no_trace
from raygraph.store.columns import Column
from raygraph.store.schema import is_labelled

_ROWS, _FEWEST_ROWS, _ROWS_OF_A_RARE_CLASS = 4000, 40, 100
_FEWEST_ERRORS = 10  # of the best constant guess. With fewer, luck can remove them all.
_SHARE_OF_ERRORS_LEFT, _SHARE_OF_VARIANCE_LEFT = 0.05, 0.01
_GAP, _NO_ROW = 1e6, 2e6  # beyond any normal score


@dataclass(frozen=True)
class LabelSample:
    """A sample of the labelled rows. Each stands for `weights` rows, fewer if it is rare."""

    rows: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    are_classes: bool

    @classmethod
    def sample(cls, target: Column, count: int) -> Self:
        are_classes = target.attribute.categorical

        def strata(y: np.ndarray) -> np.ndarray:
            """From 1, and 0 for a row without a label."""
            return y + 1 if are_classes else is_labelled(y, categorical=False).astype(np.int64)

        size = 1 + (target.categories.count if target.categories and are_classes else 1)
        sizes = np.sum([np.bincount(strata(y), minlength=size) for y in target.read(0, count)], 0)
        least = min(_ROWS_OF_A_RARE_CLASS, _ROWS / size)
        chances = np.maximum(_ROWS / max(sizes[1:].sum(), 1), least / sizes.clip(1)).clip(max=1)
        chances[0], parts, start = 0, [], 0
        draw = np.random.default_rng(0).random
        for y in target.read(0, count):
            rows = np.flatnonzero(draw(len(y)) < chances[strata(y)])
            parts.append((start + rows, y[rows], 1 / chances[strata(y[rows])]))
            start += len(y)
        rows, y, weights = map(np.concatenate, zip(*parts, strict=True))
        if not are_classes:  # in the precision of the features that could copy them
            y = np.nan_to_num(y.reshape(len(y), target.attribute.width).astype(np.float32))
        return cls(rows, y if are_classes else y.astype(np.float64), weights, are_classes)

    def are_given_away_by(self, x: np.ndarray, sources: np.ndarray) -> bool:
        """`x` has a number or a row for each label. Those of one source stay in the same half."""
        allowed, in_first = self._allowed_error(), mixed(sources.astype(np.uint64)) % 2 == 0
        if not allowed or in_first.all() or not in_first.any():
            return False
        for seen in (in_first, ~in_first):
            answers = (self._by_tree if x.ndim > 1 else self._by_nearest)(x, seen)
            wrong = (
                answers != self.y[~seen]
                if self.are_classes
                else np.square(answers - self.y[~seen]).sum(1)
            )
            if (allowed := allowed - self.weights[~seen] @ wrong) <= 0:
                return False
        return True

    def are_copied_by(self, x: np.ndarray) -> bool:
        """Whether numbers are the labels under other names, or in another unit."""
        if not self._allowed_error() or np.isnan(x).any() or not np.ptp(x):
            return False
        if not self.are_classes:
            return self.y.shape[1] == 1 and abs(np.corrcoef(x, self.y[:, 0])[0, 1]) > 1 - 1e-9
        count = len(np.unique(self.y))
        is_few = len(np.unique(x)) == count <= len(x) / 2
        return is_few and len(np.unique(np.stack([x, self.y], 1), axis=0)) == count

    def _allowed_error(self) -> float:
        """A share of the best constant guess's, or 0 if there are too few rows to tell."""
        y, weights = self.y, self.weights
        if len(y) < _FEWEST_ROWS:
            return 0
        if self.are_classes:
            is_wrong = y != np.bincount(y, weights).argmax()
            errors = weights @ is_wrong * _SHARE_OF_ERRORS_LEFT
        else:
            is_wrong = (y != np.median(y, 0)).any(1)
            errors = weights @ np.square(y - y.mean(0)).sum(1) * _SHARE_OF_VARIANCE_LEFT
        return float(errors) if is_wrong.sum() >= _FEWEST_ERRORS else 0

    @sklearn_leaving_no_trace()
    def _by_tree(self, x: np.ndarray, seen: np.ndarray) -> np.ndarray:
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        tree = (DecisionTreeClassifier if self.are_classes else DecisionTreeRegressor)(
            random_state=0
        )
        with warnings.catch_warnings(action="ignore"):  # about labels with many classes
            tree.fit(x[seen], self.y[seen], self.weights[seen])
        return tree.predict(x[~seen]).reshape(self.y[~seen].shape)

    def _by_nearest(self, x: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """What a tree on one number answers, in a small part of the time that fitting one takes."""
        (values, places), y = np.unique(x[seen], return_inverse=True), self.y[seen]
        if self.are_classes:
            pairs, pair_of = np.unique(places * (y.max() + 1) + y, return_inverse=True)
            place, label = np.divmod(pairs, y.max() + 1)
            order = np.lexsort((-np.bincount(pair_of, self.weights[seen]), place))
            answers = label[order][place.searchsorted(np.arange(len(values)))]
        else:
            answers = np.stack([np.bincount(places, each) for each in y.T], 1)
            answers /= np.bincount(places)[:, None]
        return answers[((values[1:] + values[:-1]) / 2).searchsorted(x[~seen])]


def check_table(chosen: Chosen, target: Column) -> None:
    """For features and labels of the same rows."""

    def check() -> None:
        labels = LabelSample.sample(target, chosen.table.num_rows)
        check_columns(chosen, labels, labels.rows)

    if _suspects(chosen):
        chosen.table.workspace.run("Looking for the label among the features", check)


def check_columns(chosen: Chosen, labels: LabelSample, rows: np.ndarray, when: str = "") -> None:
    """`rows` has the table's row for each of the labels, or -1.

    Of numbers that are not encoded, only a copy of the label is refused.
    """
    table, encoders, columns = chosen.table, chosen.fitted, _suspects(chosen)
    if not columns or (rows < 0).all():
        return
    sample, is_there = table.take(columns, rows.clip(rows[rows >= 0].min())), rows >= 0
    sources = np.where(is_there, rows, -1 - np.arange(len(rows)))

    def is_leak(column: str, values: pa.Array) -> bool:
        if not encoders:
            return labels.are_copied_by(np.where(is_there, as_numbers(values), _NO_ROW))
        encoder = encoders[column]
        with progress.redirected(lambda _: None, stages=False):  # Applying it will say the same.
            parsed = parser(table, column, encoder.kind, encoder.settings, None)(values, 0)
        x = encoding(encoder)(parsed)
        if encoder.kind in QUANTITIES:
            if not labels.are_classes and labels.are_copied_by(np.where(is_there, parsed, np.nan)):
                return True  # A few outliers would hide it from the nearest values.
            x = np.where(is_there, np.where(np.isnan(parsed), _GAP, x[:, 0]), _NO_ROW)
        else:
            x = np.column_stack([x * is_there[:, None], is_there])
        return labels.are_given_away_by(x, sources)

    for column in columns:
        if is_leak(column, sample[column]):
            keep = f'--encode "{column}={encoders[column].kind}"' if encoders else "--features"
            skip = f'with --encode "{column}=skip"' if encoders else "of --features"
            raise InputError(
                f'{table.name}: "{column}" alone gives the label away{when}. If it will not be '
                f"known when you predict, leave it out {skip}. If it will, name it with {keep}."
            )


def _suspects(chosen: Chosen) -> list[str]:
    """The columns that the user has not asked for, apart from vectors."""
    encoders, unnamed = chosen.fitted, [c for c in chosen.columns if c not in chosen.named]
    if encoders:
        return [column for column in unnamed if encoders[column].kind != "plain"]
    return [column for column in unnamed if not holds_vectors(chosen.table, column)]
