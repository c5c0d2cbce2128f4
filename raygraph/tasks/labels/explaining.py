"""A prediction's causes, each with how far the score falls when it is taken away."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pyarrow as pa

from raygraph.importing.additions import Additions
from raygraph.seams.learner import Fitted
from raygraph.tasks.labels.causes import Cause, Causes, Subjects, Without

if TYPE_CHECKING:
    from raygraph.inference.layered import Block

_CAUSES_SHOWN = 10
# Of more causes than that, groups are tried first, and only the strongest groups' members then.
_TRIED_SINGLY, _GROUPS, _GROUPS_KEPT = 16, 8, 2

Effect = Callable[[Sequence[Cause]], np.ndarray]  # for each subject


class Explainable(Protocol):
    @property
    def fitted(self) -> Fitted: ...

    def blocks(self, subjects: Subjects, additions: Additions) -> Iterator["Block"]: ...

    def causes(self, subjects: Subjects) -> Causes: ...


def explained(scorer: Explainable, subjects: Subjects) -> pa.Table:
    places, rows = [], []
    for place in range(len(subjects.nodes)):
        causes, effect = scorer.causes(one := subjects.one(place)), _effect_on(scorer, one)
        columns = [part for column in causes.columns for part in column.parts or [column]]
        found = [(name, "column", own[0]) for name, own in _strongest(columns, effect)]
        neighbours = _strongest(causes.neighbours, effect)
        neighbours += [(whole.name, effect([whole])) for whole in causes.wholes]
        found += [(name, "neighbour", own[0]) for name, own in neighbours]
        found = sorted((row for row in found if row[2]), key=lambda row: -abs(row[2]))
        rows += found[:_CAUSES_SHOWN]
        places += [place] * len(found[:_CAUSES_SHOWN])
    schema = pa.schema({"cause": pa.string(), "kind": pa.string(), "effect": pa.float64()})
    table = pa.Table.from_pylist(
        [dict(zip(schema.names, row, strict=True)) for row in rows], schema
    )
    return table.add_column(0, "id", subjects.ids.take(np.array(places, np.int64)))


def mean_effects(scorer: Explainable, subjects: Subjects) -> list[tuple[str, float]]:
    """The columns that move these scores most, when they are taken from all of them at once."""
    found = _strongest(scorer.causes(subjects).columns, _effect_on(scorer, subjects))
    sizes = [(name, float(np.abs(effects).mean())) for name, effects in found]
    return sorted(sizes, key=lambda row: -row[1])[:_CAUSES_SHOWN]


def _effect_on(scorer: Explainable, subjects: Subjects) -> Effect:
    """On the probability of the greater or the likeliest class, or on the first quantity."""
    import torch

    from raygraph.models.heads import Binary, Regression

    head = scorer.fitted.head

    def values(causes: Sequence[Cause]) -> np.ndarray:
        without = Without(scorer.fitted.store)
        for cause in causes:
            cause.take(without)
        outputs = [block.values for block in scorer.blocks(subjects, without.additions())]
        return head.predict(torch.cat(outputs)).detach().double().numpy()

    whole = values([])
    fixed = 1 if isinstance(head, Binary) else 0 if isinstance(head, Regression) else None
    chosen = np.arange(len(whole)), whole.argmax(1) if fixed is None else fixed
    return lambda causes: (whole - values(causes))[chosen]


def _strongest(causes: Sequence[Cause], effect: Effect) -> list[tuple[str, np.ndarray]]:
    while len(causes) > _TRIED_SINGLY:
        groups = [causes[first::_GROUPS] for first in range(_GROUPS)]
        groups.sort(key=lambda group: -np.abs(effect(group)).mean())
        causes = [cause for group in groups[:_GROUPS_KEPT] for cause in group]
    return [(cause.name, effect([cause])) for cause in causes]
