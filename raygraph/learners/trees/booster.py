"""One booster for any kind and number of outputs.

It scores *pairs* of a node and an output. A pair's columns are the output's linear score and votes,
and the node's most telling columns. Of many classes, only those with the best linear scores make
pairs. So the work does not grow with the number of classes, as it would with a tree for each.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from raygraph.kernels.forest import LEAF, Forest
from raygraph.learners.trees.linear import Ridge
from raygraph.learners.trees.settings import TreeSettings
from raygraph.scoped import sklearn_leaving_no_trace
from raygraph.store.plan import Arrays

_CANDIDATES = 5
MOST_PAIRS = 150_000  # for training, and a third as many for validation
_FEWEST_COLUMNS, _MOST_COLUMNS = 20, 160
_MOST_TREES, _TREES_WITHOUT_VALIDATION = 500, 100
_BOOSTING = {
    "l2_regularization": 1.0,
    "max_bins": 63,
    "max_features": 0.3,
    "n_iter_no_change": 20,
}
# On few pairs each tree is noisy and cheap, so more of them take smaller steps.
_LEAST_SHRINKAGE, _USUAL_SHRINKAGE, _PAIRS_FOR_THE_USUAL_SHRINKAGE = 0.04, 0.1, 50_000
_BINS = 8


class Examples(NamedTuple):
    """`targets` has a column for each output, as `Head.targets` gives it."""

    table: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None = None  # of each target


@dataclass(frozen=True)
class Booster:
    """From rows of the table to logits, or to standardised quantities.

    Attributes:
        chosen: The columns of the table that the trees get.
        votes: `[groups, outputs]`: the columns that have each output's votes, or -1.
        constants: The sum that the trees start from, and the logit of a class that is no candidate.
        picks_one: Whether the outputs are classes, of which a node has one.
    """

    ridge: Ridge
    chosen: np.ndarray
    votes: np.ndarray
    forest: Forest
    constants: np.ndarray
    picks_one: bool

    @classmethod
    def fit(
        cls,
        train: Examples,
        val: Examples | None,
        votes: np.ndarray,
        *,
        picks_one: bool,
        are_quantities: bool,
        settings: TreeSettings,
        seed: int,
        most_pairs: int = MOST_PAIRS,
    ) -> tuple["Booster", list[dict[str, float]]]:
        """Also returns the losses after each tree. The rows must be in random order."""
        width = train.targets.shape[1]
        if is_binary := picks_one and width == 2:
            votes = votes[:, 1:]
        ridge, scores = Ridge.fit(train.table, train.targets[:, is_binary:])
        each = 1 if is_binary else min(width, _CANDIDATES) if picks_one else width
        rows = slice(max(most_pairs // each, 1))
        cells = _FEWEST_COLUMNS * most_pairs
        count = np.clip(cells // (len(scores[rows]) * each), _FEWEST_COLUMNS, _MOST_COLUMNS)
        chosen = _most_telling(train.table, train.targets, int(count))
        booster = cls(ridge, chosen, votes, _forest_of([]), np.zeros(2), picks_one)
        x, y, weights, missed = booster._examples(train, scores, rows)
        more: dict[str, Any] = {}
        if val is not None:
            rows = slice(max(most_pairs // 3 // each, 1))
            pairs = booster._examples(val, ridge.scores(val.table[rows]), rows)
            more = dict(zip(("X_val", "y_val", "sample_weight_val"), pairs, strict=False))
        forest, start, history = _boosted(x, y, weights, more, are_quantities, settings, seed)
        rest = np.log(missed / max(width - _CANDIDATES, 1))
        return replace(booster, forest=forest, constants=np.array([start, rest])), history

    def outputs(self, table: np.ndarray) -> np.ndarray:
        pairs = len(table) * (_CANDIDATES if self.picks_one else len(self.ridge.bias))
        parts = np.array_split(table, min(-(-pairs // MOST_PAIRS), len(table)))
        return np.vstack([self._outputs(rows) for rows in parts])

    def _outputs(self, table: np.ndarray) -> np.ndarray:
        scores, (start, rest) = self.ridge.scores(table), self.constants
        x, outputs = self._pairs(table, scores)
        sums = (start + self.forest.predict(x)).reshape(outputs.shape)
        if not self.picks_one:
            return sums.astype(np.float32)
        if scores.shape[1] == 1:
            return np.hstack([-sums / 2, sums / 2], dtype=np.float32)
        logits = np.full(scores.shape, rest, np.float32)
        np.put_along_axis(logits, outputs, -np.logaddexp(0, -sums), 1)
        return logits

    def stored(self) -> Arrays:
        own = {"chosen": self.chosen, "votes": self.votes, "constants": self.constants}
        return own | self.ridge._asdict() | self.forest._asdict()

    @classmethod
    def load(cls, arrays: Mapping[str, np.ndarray], *, picks_one: bool) -> "Booster":
        ridge = Ridge(*(arrays[name] for name in Ridge._fields))
        forest = Forest(*(arrays[name] for name in Forest._fields))
        booster = cls(
            ridge, arrays["chosen"], arrays["votes"], forest, arrays["constants"], picks_one
        )
        nothing = np.zeros((1, len(ridge.shift)), np.float32)
        if not forest.is_sound(booster._pairs(nothing, ridge.scores(nothing))[0].shape[1]):
            raise ValueError("its trees are not whole")
        return booster

    def _pairs(self, table: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A row for each pair, node after node; and `[nodes, pairs of each]`, their outputs."""
        count, width = scores.shape
        outputs = np.broadcast_to(np.arange(width), scores.shape)
        if self.picks_one:
            outputs = np.argsort(-scores, 1, kind="stable")[:, :_CANDIDATES]
        own = np.take_along_axis(scores, outputs, 1)
        columns = [own]
        if width > 1:
            columns += [outputs, self.ridge.bias[outputs]]
            for group in self.votes:
                columns.append(np.take_along_axis(table, group[outputs], 1) * (group[outputs] >= 0))
        if width > 1 and self.picks_one:  # The lead over the best of the other classes.
            columns.append(own - np.where(np.arange(own.shape[1]), own[:, :1], own[:, 1:2]))
        x = np.empty((count, own.shape[1], len(columns) + len(self.chosen)), np.float32)
        x[:, :, : len(columns)] = np.stack(columns, 2)
        x[:, :, len(columns) :] = table.take(self.chosen, axis=1)[:, None]
        return x.reshape(own.size, x.shape[2]), outputs

    def _examples(
        self, given: Examples, scores: np.ndarray, rows: slice
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, float]:
        """The pairs with a known target. Also the share of nodes whose class is no candidate."""
        x, outputs = self._pairs(given.table[rows], scores[rows])
        outputs = outputs + given.targets.shape[1] - scores.shape[1]  # Of two classes, the second.
        y = np.take_along_axis(given.targets[rows], outputs, 1)
        missed = (np.count_nonzero(y.sum(1) == 0) + 1) / (len(y) + 1)
        is_known, weights = ~np.isnan(y.ravel()), None
        if given.weights is not None:
            weights = np.take_along_axis(given.weights[rows], outputs, 1).ravel()[is_known]
        return x[is_known], y.ravel()[is_known], weights, float(missed)


def _most_telling(table: np.ndarray, targets: np.ndarray, count: int) -> np.ndarray:
    """The columns whose quantiles differ most in their mean targets."""
    if table.shape[1] <= count or len(table) < _BINS:
        return np.arange(min(table.shape[1], count))
    rows = min(len(table), int(np.clip(100_000 // targets.shape[1], 2000, 20_000))) // _BINS * _BINS
    y = np.nan_to_num(targets[:rows])
    y -= y.mean(0)
    orders = np.argsort(np.ascontiguousarray(table[:rows].T), 1, kind="stable")
    gains = [np.square(y[order].reshape(_BINS, -1, y.shape[1]).sum(1)).sum() for order in orders]
    return np.sort(np.argsort(gains, kind="stable")[-count:])


@sklearn_leaving_no_trace()
def _boosted(
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None,
    val: dict[str, Any],
    are_quantities: bool,
    settings: TreeSettings,
    seed: int,
) -> tuple[Forest, float, list[dict[str, float]]]:
    """The trees up to the best on validation, the sum that they start from, and the losses."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    if np.ptp(y) == 0:  # as when the linear scores have never ranked the true class among the first
        start = y[0] if are_quantities else np.log((y.sum() + 1) / (len(y) - y.sum() + 1))
        return _forest_of([]), float(start), [{"epoch": 1, "train_loss": 0.0}]
    kind = HistGradientBoostingRegressor if are_quantities else HistGradientBoostingClassifier
    share = (len(y) / _PAIRS_FOR_THE_USUAL_SHRINKAGE) ** 0.5 if val else 1
    most = _MOST_TREES if val else _TREES_WITHOUT_VALIDATION
    model = kind(**_BOOSTING, max_iter=most, early_stopping=True, random_state=seed % (1 << 32))
    model.set_params(
        max_leaf_nodes=settings.leaves,
        min_samples_leaf=settings.least_rows,
        learning_rate=settings.shrinkage or max(_USUAL_SHRINKAGE * min(share, 1), _LEAST_SHRINKAGE),
    )
    if not val:  # This records the training loss, and never stops.
        model.set_params(validation_fraction=None, n_iter_no_change=most)
    model.fit(x, y, weights, **val)
    losses = {"train_loss": model.train_score_} | (
        {"val_loss": model.validation_score_} if val else {}
    )
    history = [
        {"epoch": count} | {name: -float(scores[count]) for name, scores in losses.items()}
        for count in range(1, model.n_iter_ + 1)
    ]
    kept = int(np.argmax(model.validation_score_[1:])) + 1 if val else model.n_iter_
    trees = [tree.nodes for (tree,) in model._predictors[:kept]]
    return _forest_of(trees), float(model._baseline_prediction.item()), history


def _forest_of(trees: list[np.ndarray]) -> Forest:
    """From scikit-learn's arrays of nodes."""
    if not trees:
        return Forest(*(np.empty(shape, np.int32) for shape in (0, 0, 0, (0, 2))))
    nodes, sizes = np.concatenate(trees), [len(tree) for tree in trees]
    roots, is_leaf = np.cumsum([0, *sizes[:-1]]), nodes["is_leaf"] > 0
    children = np.stack([nodes["left"], nodes["right"]], 1) + np.repeat(roots, sizes)[:, None]
    return Forest(
        roots.astype(np.int32),
        np.where(is_leaf, LEAF, nodes["feature_idx"]).astype(np.int32),
        np.where(is_leaf, nodes["value"], nodes["num_threshold"]),
        children.astype(np.int32),
    )
