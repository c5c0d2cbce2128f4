"""A signal to decode. The rows of the targets are the graph's nodes, and it has no edges."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.given import Given
from raygraph.importing.ids import numbered_ids
from raygraph.importing.options import TableOptions
from raygraph.importing.signals.binning import MOST_SAMPLES_IN_A_STEP, Bins
from raygraph.importing.signals.clock import shown_length
from raygraph.importing.signals.decoded import NO_SPLIT, Decoded
from raygraph.importing.signals.forecast import SHARES_IN_TIME, edges_among
from raygraph.importing.signals.samples import Samples
from raygraph.importing.splits import in_memory
from raygraph.importing.targets import Shares
from raygraph.importing.write import GraphInput
from raygraph.kernels.csr import offsets_of
from raygraph.progress import counted, listed
from raygraph.store.columns import Column, Values
from raygraph.store.graph_writer import Nodes, Recorded
from raygraph.store.schema import SPLITS
from raygraph.store.signal import (
    FIRST_ROWS,
    RECORDING,
    ROWS_BY_STEP,
    STEP,
    VALUES,
    WINDOW,
    Signal,
    Span,
)
from raygraph.store.tasks import DECODE
from raygraph.store.workspace import Workspace

_STEPS_OF_A_CHANGE, _MOST_ROWS_IN_A_STEP = 32, 64
_MOST_STEPS_FOR_A_ROW = 1000


def read_decoding(workspace: Workspace, given: Given, targets: Given, shares: Shares) -> GraphInput:
    rows, earlier = Decoded(workspace, targets), targets.earlier
    samples = _samples(workspace, given, rows)
    starts = earlier["starts"] if earlier and shares is None else None
    levels = rows.levels(shares or SHARES_IN_TIME, starts)
    spacing, first = workspace.run("Reading the times", partial(_spacing, samples))
    if earlier:
        step, size = earlier["step"], earlier["size"]
        samples.units = pa.array(earlier["units"])
    else:
        if not (levels == 0).any():
            raise InputError(f"{rows.table.name} has no labelled row to train on.")
        gap, lasting = rows.pace(rows.order[levels[rows.order] == 0])
        rows.check_runs(levels, gap, lasting)
        step, size = _step(samples, spacing, gap, lasting)
    # Samples lie in the middles of their shares of a step, so that no rounding moves one.
    timeline = _Timeline(rows, step, first - spacing / 2 if samples.columns else 0.0)
    bins, count = Bins(samples, rows.names, size), timeline.spans[-1][1]
    if count > _MOST_STEPS_FOR_A_ROW * (rows.table.num_rows + samples.table.num_rows):
        raise InputError(f"{rows.table.name} has a time far from all others. Mend or remove it.")
    signal = Signal(
        task=DECODE,
        units=samples.units.cast(pa.string()).to_pylist(),
        channels=bins.channels,
        step=step,
        time_unit=str(rows.time.attribute.task),
        recordings=timeline.spans,
        splits=timeline.splits(levels),
    )
    what = f"samples of {listed(samples.columns)}" if samples.columns else "events"
    whose = f" from {counted(len(samples.units), 'unit')}" if samples.id else ""
    progress.say(f"Signal: {what}{whose}, in steps of {shown_length(step, signal.time_unit)}.")
    time = replace(
        rows.time, attribute=replace(rows.time.attribute, task=None)
    )  # It hides nothing.
    columns = [time, Column.whole(STEP, timeline.steps, "")]
    if rows.names is not None:
        columns.append(Column.whole(RECORDING, rows.recordings, "", Values.of(rows.names)))
    roles = {"signal": DECODE, "units": samples.units.to_pylist(), "step": step, "size": size}
    of_signal = {"features": samples.columns, "profiles": samples.profiles(given)}
    roles |= {"of_signal": samples.roles | of_signal, **rows.roles()}
    splits = {name: np.flatnonzero(levels == level) for level, name in enumerate(SPLITS)}
    nodes = Nodes(
        ids=(ids := numbered_ids(rows.table.num_rows)),
        columns=columns,
        target=rows.label,
        splits=in_memory({name: own for name, own in splits.items() if len(own)}),
        table=roles,
    )
    shape = len(signal.units), len(signal.channels)
    firsts = offsets_of(np.bincount(timeline.steps, minlength=count))
    arrays = {
        VALUES: (Column.of(VALUES, "", partial(bins.grid, timeline), np.float32, shape), count),
        FIRST_ROWS: (Column.whole(FIRST_ROWS, firsts, ""), count + 1),
        ROWS_BY_STEP: (Column.whole(ROWS_BY_STEP, rows.order, ""), len(rows.order)),
    }
    edges = edges_among(workspace, Given(None, TableOptions()), ids)
    return GraphInput([nodes], edges, recorded=Recorded(signal, arrays))


def _samples(workspace: Workspace, given: Given, rows: Decoded) -> Samples:
    """A column that is called as a label is, is left out: one table may be both."""
    samples = Samples(workspace, given, [*rows.label_columns, *rows.split_columns])
    names = samples.table.name, rows.table.name
    if samples.time is None:
        raise InputError(f'{names[0]} needs a column "time", on the clock of the targets.')
    if samples.time.attribute.task != rows.time.attribute.task:
        raise InputError(f"Of {names[0]} and {names[1]}, one has dates and one numbers as times.")
    if (samples.recording is None) != (rows.recording is None):
        raise InputError(f'Of {names[0]} and {names[1]}, only one has a column "recording".')
    if leaking := set(samples.columns) & set(rows.label_columns):
        raise InputError(f"--features names {listed(sorted(leaking))}, which is to be predicted.")
    if samples.id is None and len(samples.columns) == 1 and samples.matrix.width == 1:
        chunk = next(samples.chunks())
        gaps = np.diff(np.sort(chunk.times))
        if (
            not given.options.features
            and not (chunk.values % 1).any()
            and gaps.std() > gaps.mean() / 2
        ):
            raise InputError(
                f'{names[0]}: "{samples.columns[0]}" could name the units of events, or hold '
                "measurements. Say which with --id or --features."
            )
    return samples


def _spacing(samples: Samples) -> tuple[float, float]:
    """The usual gap between the first rows' distinct times, and the first of those."""
    times = np.unique(next(samples.times())[: 1 << 16]).astype(np.float64)
    if len(times) < 2:
        raise InputError(f"The first rows of {samples.table.name} all have one time.")
    gaps = np.diff(times)
    usual = (
        gaps[gaps < 1.5 * np.median(gaps)]
        if samples.columns
        else gaps[gaps <= np.quantile(gaps, 0.99)]
    )
    return float(usual.mean()), float(times[0])


def _step(samples: Samples, spacing: float, gap: float, lasting: float) -> tuple[float, int]:
    """Short beside a change of the label, and no shorter than the signal's own `spacing`.

    Also returns the number of samples in it.
    """
    wanted = max(min(lasting / _STEPS_OF_A_CHANGE, gap * _MOST_ROWS_IN_A_STEP), spacing)
    size = round(min(wanted / spacing, MOST_SAMPLES_IN_A_STEP))
    if samples.columns or not np.isfinite(wanted):
        return size * spacing, size
    return float(f"{wanted:.1g}"), 1


class _Timeline:
    """Each recording's steps reach half a window beyond its targets, and start from `origin`."""

    def __init__(self, rows: Decoded, step: float, origin: float) -> None:
        self._rows, self._step, self._origin = rows, step, origin
        own = np.floor((rows.times - origin) / step).astype(np.int64)
        ends = np.array([own[each[[0, -1]]] for each in rows.by_recording()])
        self._firsts, self._sizes = ends[:, 0] - WINDOW // 2, np.diff(ends)[:, 0] + 1 + WINDOW
        self._starts = offsets_of(self._sizes)
        self.spans: list[Span] = [list(span) for span in pairwise(self._starts.tolist())]
        self.steps = own + (self._starts[:-1] - self._firsts)[rows.recordings]

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_rows": None, "steps": None}

    def __call__(self, recordings: np.ndarray, times: np.ndarray) -> np.ndarray:
        places = (times - self._origin) / self._step - self._firsts[recordings]
        is_inside = (recordings >= 0) & (places >= 0) & (places < self._sizes[recordings])
        return np.where(is_inside, places + self._starts[recordings], np.nan)

    def splits(self, levels: np.ndarray) -> dict[str, list[Span]]:
        """A span for each run of one split's rows. It ends halfway to the next run's first."""
        rows = self._rows.order[levels[self._rows.order] < NO_SPLIT]
        steps, own = self.steps[rows], levels[rows]
        spans: dict[str, list[Span]] = {name: [] for name in SPLITS}
        cuts = np.flatnonzero((np.diff(own) != 0) | (np.diff(steps) > WINDOW)) + 1
        for low, high in pairwise([0, *cuts, len(rows)]) if len(rows) else ():
            start, stop = steps[low] - WINDOW // 2, steps[high - 1] + 1 + WINDOW // 2
            # A step that two splits share goes to the later of train, val and test.
            if low:
                start = max(
                    start, (steps[low - 1] + steps[low] + 1 + (own[low] < own[low - 1])) // 2
                )
            if high < len(rows):
                stop = min(stop, (steps[high - 1] + steps[high] + 1 + (own[high] < own[low])) // 2)
            spans[SPLITS[own[low]]] += [[int(start), int(stop)]] * bool(start < stop)
        return {name: each for name, each in spans.items() if each}
