"""What the other edges say about a labelled edge: those at its ends, and between its neighbours.

With times, an edge sees the edges strictly before it, and their labels once the delay has passed.
Without, it sees all others, and the training labels outside the fold of its own pair. So neither a
repeat nor a reverse brings its label back, and training edges see as much as held-out ones.
"""

import threading
from dataclasses import dataclass

import numpy as np

from raygraph.inference.incidence import UNIT, Incidence, Ordered, Span, keys_of
from raygraph.inference.view import GraphView
from raygraph.kernels.csr import offsets_of
from raygraph.models.evidence import WINDOWS, Evidence
from raygraph.store.columns import ranges

_LATEST_LABELS = 3
_MOST_NEIGHBOURS = 128  # in each role, that are looked for at the other end
_EDGES_AT_ONCE = 2048
_PRIOR = 1.0  # A mean label starts from so many usual ones.

_latest: list[tuple[str, Evidence, Incidence]] = []  # of the latest graph in this process
_making = threading.Lock()


def evidence_of(graph: GraphView, evidence: Evidence, edges: np.ndarray) -> np.ndarray:
    """`evidence.width` numbers for each of the ascending edges, which may be new."""
    store = graph.store
    with _making:
        if not _latest or _latest[0][:2] != (store.fingerprint, evidence):
            _latest[:] = [(store.fingerprint, evidence, Incidence.of(graph, evidence))]
        incidence = _latest[0][2]
    rows = []
    for low, high in ranges(0, len(edges), _EDGES_AT_ONCE):
        own, ends = edges[low:high], []
        for end in store.edges_into(store.nodes):
            kind, incoming = store.node_type(end.src), graph.incoming(end, own)
            nodes = incoming.indices[incoming.indptr[:-1]].astype(np.int64)
            ends.append(np.where(nodes < kind.count, nodes + store.offset(kind), -1))
        rows.append(_Questions(evidence, incidence, own, ends, keys_of(graph, own)).columns())
    return np.vstack(rows)


@dataclass(frozen=True)
class _Questions:
    evidence: Evidence
    incidence: Incidence
    edges: np.ndarray
    ends: list[np.ndarray]
    keys: np.ndarray

    def columns(self) -> np.ndarray:
        parts = [part for end in (0, 1) for role in (0, 1) for part in self._of_a_run(end, role)]
        parts += [*self._of_the_pair(0), *self._of_the_pair(1), *self._of_common_neighbours()]
        return np.column_stack(parts)

    def _of_a_run(self, end: int, role: int) -> list[np.ndarray]:
        edges, whole = self.incidence.by_key, self.incidence.run(self.ends[end], role)
        seen, labels = self._seen(edges, whole, self.keys), 1 + len(self.evidence.centres)
        is_own = self._counts_itself & ((end == role) | (self.ends[0] == self.ends[1]))
        is_own &= self.ends[end] >= 0
        own = self.incidence.values.take(self.edges, 0, mode="clip") * is_own[:, None]
        count = seen.sizes - is_own
        amounts = (edges.total(seen) - own)[:, labels:] / UNIT / count.clip(1)[:, None]
        parts = [count, self._votes(self._known(edges, whole, self.keys, hides_fold=True)), amounts]
        if (period := self.evidence.period) is None:
            return parts
        parts += [self._age(edges, seen, seen.ends - 1), self._age(edges, seen, seen.starts)]
        for length in period / 6.0 ** np.arange(1, WINDOWS + 1):
            parts.append(seen.ends - edges.before(seen, self.keys - length).ends)
        known = self._settled(edges, whole, self.keys)
        latest = Span(np.maximum(known.starts, known.ends - _LATEST_LABELS), known.ends)
        return [*parts, self._votes(edges.total(latest))[:, 1:]]

    def _of_the_pair(self, role: int) -> list[np.ndarray]:
        """Its repeats, or with role 1 its reverses."""
        edges, (src, dst) = self.incidence.by_other, self.ends
        whole = edges.with_other(self.incidence.run(src, role), dst)
        seen, is_repeat = self._seen(edges, whole, self.keys), (src == dst) | (role == 0)
        known = self._known(edges, whole, self.keys, hides_fold=False)
        count = seen.sizes - (self._counts_itself & is_repeat & (np.minimum(src, dst) >= 0))
        if self.evidence.period is not None:
            return [count, self._votes(known), self._age(edges, seen, seen.ends - 1)]
        return [count, self._votes(known * (~is_repeat & self.evidence.reads_reverses)[:, None])]

    def _of_common_neighbours(self) -> list[np.ndarray]:
        """For each pair of roles at the two ends: the ways between them, and their labels."""
        incidence, ends, count = self.incidence, np.stack(self.ends), len(self.edges)
        sizes = [
            [self._seen(incidence.by_key, incidence.run(end, r), self.keys).sizes for end in ends]
            for r in (0, 1)
        ]
        near = np.sum(sizes, 0).argmin(0)  # The search starts at the end with fewer.
        starts, others = ends[near, np.arange(count)], ends[1 - near, np.arange(count)]
        sums = np.zeros((1 + 3 * bool(self.evidence.centres), count * 4))
        for role in (0, 1):
            seen = self._seen(incidence.by_key, incidence.run(starts, role), self.keys)
            lengths = seen.sizes.clip(max=_MOST_NEIGHBOURS)
            owners = np.arange(count).repeat(lengths)
            places = np.arange(len(owners)) + (seen.ends - offsets_of(lengths)[1:])[owners]
            is_third = (incidence.by_key.others[places] != ends[:, owners]).all(0)
            owners, places = owners[is_third], places[is_third]
            thirds, keys = incidence.by_key.others[places], self.keys[owners]
            for far_role in (0, 1):
                pair = incidence.by_other.with_other(
                    incidence.run(others[owners], far_role), thirds
                )
                met = np.flatnonzero(self._seen(incidence.by_other, pair, keys).sizes)
                own, terms = owners[met], [np.ones(len(met))]
                if self.evidence.centres:
                    first = self._label(incidence.by_key, Span(places[met], places[met] + 1), own)
                    second = self._label(incidence.by_other, Span(*(e[met] for e in pair)), own)
                    terms += [
                        *np.where(near[own], [second, first], [first, second]),
                        first * second,
                    ]
                way = np.where(near[own], 2 * far_role + role, 2 * role + far_role)
                sums += [np.bincount(4 * own + way, term, count * 4) for term in terms]
        sums[1:] /= sums[0] + _PRIOR
        return [each.reshape(count, 4) for each in sums]

    @property
    def _counts_itself(self) -> np.ndarray:
        return (self.edges < len(self.incidence.values)) & (self.evidence.period is None)

    def _seen(self, edges: Ordered, span: Span, keys: np.ndarray) -> Span:
        return span if self.evidence.period is None else edges.before(span, keys)

    def _settled(self, edges: Ordered, span: Span, times: np.ndarray) -> Span:
        """The edges whose labels have arrived."""
        return edges.up_to(edges.before(span, times), times - (self.evidence.delay or 0))

    def _known(
        self, edges: Ordered, span: Span, keys: np.ndarray, *, hides_fold: bool
    ) -> np.ndarray:
        if self.evidence.period is not None:
            return edges.total(self._settled(edges, span, keys))
        if not hides_fold:
            return edges.total(span)
        fold = Span(edges.before(span, keys).ends, edges.up_to(span, keys).ends)
        return edges.total(span) - edges.total(fold)

    def _label(self, edges: Ordered, span: Span, owners: np.ndarray) -> np.ndarray:
        """The mean of the labels' first column."""
        known = self._known(edges, span, self.keys[owners], hides_fold=False)
        return known[:, 1] / known[:, 0].clip(UNIT)

    def _votes(self, known: np.ndarray) -> np.ndarray:
        """The number of known labels, and the mean of each of their columns."""
        count, labels = known[:, :1] / UNIT, known[:, 1 : 1 + len(self.evidence.centres)] / UNIT
        return np.hstack([count, labels / (count + _PRIOR)])

    def _age(self, edges: Ordered, span: Span, places: np.ndarray) -> np.ndarray:
        """In ten thousandths of the training period. -1 without an edge."""
        ages = self.keys - edges.keys.take(places, mode="clip")
        return np.where(span.sizes > 0, 1e4 * ages / (self.evidence.period or 1), -1)
