"""What other edges say about a labelled edge. It needs no torch.

`inference/evidence.py` computes those numbers.
"""

from dataclasses import dataclass, replace

import numpy as np

from raygraph.errors import InputError
from raygraph.importing.encoders.fitted import from_bytes
from raygraph.importing.meaning.copies import reverses_are_copies
from raygraph.store.graph import GraphStore
from raygraph.store.schema import FEATURES, TIME

WINDOWS = 5  # in which an end's recent edges are counted, each a sixth of the one before

_MOST_LABELS = _MOST_AMOUNTS = 8
_SAMPLE = 1 << 20


@dataclass(frozen=True, kw_only=True)
class LabelColumns:
    """Labels as a few standardised numbers.

    Attributes:
        classes: If the labels are classes, those that have a column, as text.
        centres, spreads: For each column. Empty where no label counts.
    """

    classes: list[str] | None
    centres: list[float]
    spreads: list[float]

    @staticmethod
    def of(store: GraphStore, training: np.ndarray) -> "LabelColumns":
        asked, names, classes = store.nodes, store.classes(store.nodes), None
        y = np.asarray(store.target(asked))[training[:: -(-len(training) // _SAMPLE)]]
        if asked.target and asked.target.categorical and names is not None:
            common = np.argsort(-np.bincount(y, minlength=len(names)), kind="stable")
            chosen = common[1:] if len(names) == 2 else common[:_MOST_LABELS]
            classes, y = [_as_text(names[n].as_py()) for n in chosen], y[:, None] == chosen
        y = np.ma.masked_invalid(y.reshape(len(y), -1)[:, :_MOST_LABELS].astype(np.float64))
        spreads = [spread or 1.0 for spread in y.std(0).filled(1).tolist()]
        return LabelColumns(classes=classes, centres=y.mean(0).filled(0).tolist(), spreads=spreads)

    def values(self, store: GraphStore, rows: np.ndarray) -> np.ndarray:
        """NaN where a row has no label."""
        y, names = np.asarray(store.target(store.nodes))[rows], store.classes(store.nodes)
        if self.classes is not None and names is not None:
            texts = np.array([*map(_as_text, names.to_pylist()), ""])
            y = np.where(y[:, None] < 0, np.nan, texts[y][:, None] == self.classes)
        y = y[:, None] if y.ndim == 1 else y
        return (y[:, : len(self.centres)] - self.centres) / self.spreads

    def are_in(self, store: GraphStore) -> bool:
        target, names = store.nodes.target, store.classes(store.nodes)
        if target is None or target.categorical != (self.classes is not None):
            return False
        if self.classes is None or names is None or len(names) == 1:
            return True
        return bool({*map(_as_text, names.to_pylist())} & {*self.classes})


@dataclass(frozen=True, kw_only=True)
class Evidence(LabelColumns):
    """It is chosen on the training edges, and stored with the run.

    Attributes:
        amounts: The features of other edges that are averaged.
        period: With times, the length of the training period.
        delay: With times, how long after an edge its label is known.
        reads_reverses: Without times, whether an edge's reverse has a label of its own.
    """

    amounts: list[int]
    period: float | None
    delay: float | None
    reads_reverses: bool

    @classmethod
    def chosen_for(cls, store: GraphStore, delay: float | None) -> "Evidence":
        training, period = store.labelled(store.nodes, "train"), None
        labels = LabelColumns.of(store, training)
        if store.is_timed(store.nodes):
            period = float(np.ptp(store.values_at(store.nodes, TIME, training))) or 1.0
            labels = replace(labels, centres=[], spreads=[]) if delay is None else labels
        return cls(
            **vars(labels),
            amounts=_amounts(store),
            period=period,
            delay=delay,
            reads_reverses=period is None and _reverses_differ(store, training),
        )

    @property
    def width(self) -> int:
        labels, is_timed = len(self.centres), self.period is not None
        of_a_run = 2 + labels + len(self.amounts) + is_timed * (2 + WINDOWS + labels)
        return 4 * of_a_run + 2 * (2 + labels + is_timed) + 4 * (1 + 3 * bool(labels))

    def labels_of(self, store: GraphStore, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether each edge's label may be read, and its standardised columns, or else zeros."""
        if not self.centres:
            return np.zeros(len(edges), bool), np.zeros((len(edges), 0))
        is_known = ~np.isnan(y := self.values(store, edges)).all(1)
        if self.period is None:
            is_known &= store.in_split(store.nodes, "train", edges)
        return is_known, np.nan_to_num(y) * is_known[:, None]

    def check_applies_to(self, store: GraphStore) -> None:
        if store.is_timed(store.nodes) != (self.period is not None):
            raise InputError(
                f"Only one of the run and {store.location} has times. Import it with --like."
            )
        has_some = self.period or len(store.labelled(store.nodes, "train"))
        if self.centres and not (self.are_in(store) and has_some):
            raise InputError(
                f"The run reads the known labels of other edges, and {store.location} has none "
                "of those. Import all edges with --like, and leave unknown labels empty."
            )


def _as_text(label: object) -> str:
    return str(label).lower() if str(label).lower() in ("true", "false") else str(label)


def _amounts(store: GraphStore) -> list[int]:
    """Each number's first column, and then any others."""
    if (features := store.nodes.attribute(FEATURES)) is None:
        return []
    encoders = from_bytes(stored) if (stored := store.encoders(store.nodes)) else []
    starts = np.cumsum([0, *(each.width for each in encoders)]).tolist()
    numbers = [at for at, each in zip(starts, encoders, strict=False) if each.kind == "number"]
    return list(dict.fromkeys([*numbers, *range(features.width)]))[:_MOST_AMOUNTS]


def _reverses_differ(store: GraphStore, training: np.ndarray) -> bool:
    """A table that lists each edge both ways would give its label away through the reverse."""
    ids = store.ids(store.nodes).to_numpy()[training]
    kept = np.flatnonzero((ids >> 1) % -(-len(ids) // _SAMPLE) == 0)
    return (
        reverses_are_copies(ids[kept], np.asarray(store.target(store.nodes))[training[kept]])
        is False
    )
