"""A signal to forecast. Its sensors are the graph's nodes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.edge_table import EdgeTable
from raygraph.importing.given import Given
from raygraph.importing.ids import Ids, rows_of
from raygraph.importing.nodes import read_id_column
from raygraph.importing.options import NONE
from raygraph.importing.readers import cells
from raygraph.importing.signals.clock import Clock
from raygraph.importing.signals.samples import Samples
from raygraph.importing.splits import read_splits
from raygraph.importing.targets import Shares
from raygraph.importing.write import GraphInput
from raygraph.progress import counted, listed
from raygraph.store.columns import Column, ranges
from raygraph.store.graph_writer import Nodes, Recorded
from raygraph.store.schema import PLAIN_EDGES, SPLITS
from raygraph.store.signal import TIMES, VALUES, Signal, Span
from raygraph.store.tasks import FORECAST
from raygraph.store.workspace import Workspace

SHARES_IN_TIME = 0.1, 0.2  # of validation and testing


def read_forecast(
    workspace: Workspace, given: Given, nodes: Given, edges: Given, shares: Shares
) -> GraphInput:
    samples, earlier = Samples(workspace, given), given.earlier
    table = samples.table
    if samples.recording is not None:
        raise InputError(f'{table.name} has a column "recording", and a forecast is of one alone.')
    if not samples.columns or samples.matrix.width != len(samples.columns):
        raise InputError(f"{table.name} needs columns with one number in each row, to forecast.")
    channels = _channels(samples, given)
    units = samples.units if samples.id else _as_ids(samples.columns)
    if nodes.source is not None:
        table_of_nodes = nodes.open(workspace, "the node table", "id")
        units = read_id_column(table_of_nodes, nodes, is_needed=True)[1].whole()
    units = pa.array(earlier["units"]) if earlier else units
    samples.units = units if samples.id else samples.units
    clock = Clock(samples, earlier.get("step"))
    starts = None if shares or not samples.time else earlier.get("starts")
    splits = _splits(samples, given, clock.times, starts, shares or SHARES_IN_TIME)
    signal = Signal(
        task=FORECAST,
        units=units.cast(pa.string()).to_pylist(),
        channels=channels,
        step=clock.step,
        time_unit=clock.unit,
        recordings=[[0, len(clock.times)]],
        splits={name: [span] for name, span in splits.items()},
        tick=clock.tick,
        months=clock.months,
        has_clock=samples.time is not None,
    )
    sizes = ", ".join(f"{high - low:,} {name}" for name, (low, high) in splits.items())
    of_what = f" of {listed(channels)}" if samples.id else ""
    steps = f"Steps of {clock.shown_step}" if samples.time else "Each row is a step"
    progress.say(f"Signal: {counted(len(units), 'sensor')}{of_what}. {steps}: {sizes}.")
    roles = {"signal": FORECAST, "units": units.to_pylist(), "step": clock.step}
    roles |= {"channels": channels, "starts": starts or _starts(splits, clock.times)}
    roles["profiles"] = samples.profiles(given)
    ids = Ids(count=len(units), type=units.type, chunks=lambda: [units], where=table.name)
    shape = len(clock.times), len(units), len(channels)
    read = partial(_grid, samples, clock.times, _places_of_columns(samples, units), shape)
    arrays = {
        VALUES: (Column.of(VALUES, "", read, np.float32, shape[1:]), shape[0]),
        TIMES: (Column.whole(TIMES, clock.times, ""), shape[0]),
    }
    joined = edges_among(workspace, edges, ids)
    sensors = Nodes(ids=ids, table=samples.roles | roles)
    return GraphInput([sensors], joined, recorded=Recorded(signal, arrays))


def edges_among(workspace: Workspace, given: Given, ids: Ids) -> list:
    none = {"src": pa.array([], ids.type), "dst": pa.array([], ids.type)}
    if given.source is not None:
        (edges := EdgeTable(workspace, given)).choose_columns(has_targets=False)
        return edges.arranged(PLAIN_EDGES, {PLAIN_EDGES[0]: ids})
    with progress.redirected(lambda _: None, stages=False):
        return edges_among(workspace, replace(given, source=none), ids)


def _as_ids(names: list[str]) -> pa.Array:
    integers = cells.exact_integers(pa.array(names))
    return pa.array(names) if integers.null_count else integers


def _channels(samples: Samples, given: Given) -> list[str]:
    """The one that is forecast comes first, and a long table's `columns` get that order."""
    table, label = samples.table, given.options.label
    if samples.id is None:
        if label is not None:
            raise InputError(
                f"{table.name} has a column for each sensor, and all are forecast. --label is for "
                "a table that names each row's sensor in a column, which --id can name."
            )
        return ["value"]
    if given.earlier:
        wanted = given.earlier["channels"]
        is_only = len(wanted) == len(samples.columns) == 1
        samples.columns = samples.columns if is_only else [table.require(c, "it") for c in wanted]
        return list(wanted)
    if len(samples.columns) > 1 or label is not None:
        if (label := given.optional(table, "label")) is None:
            raise InputError(
                f"{table.name} has values in {listed(samples.columns)}. Name the one to forecast "
                "with --label. The past of the others is then read too."
            )
        samples.columns = list(dict.fromkeys([label, *samples.columns]))
    return samples.columns


def _places_of_columns(samples: Samples, units: pa.Array) -> np.ndarray | None:
    """Of a wide table's, among the sensors."""
    if samples.id is not None:
        return None
    places = rows_of(pa.array(samples.columns), units)
    if (column := cells.first_true(places.is_null())) is not None:
        raise InputError(
            f'{samples.table.name}: the sensor "{samples.columns[column]}" is not among those of '
            "--nodes or --like. Remove its column, or import and train with it."
        )
    return places.to_numpy()


def _splits(
    samples: Samples, given: Given, times: np.ndarray, starts: list | None, shares: tuple
) -> dict[str, Span]:
    """`starts` are the times at which an earlier recording's validation and testing began."""
    if (column := given.optional(samples.table, "split")) and given.options.split != NONE:
        return _of_a_column(samples, column, times)
    cuts = [round(len(times) * (1 - share)) for share in (sum(shares), shares[1])]
    if starts is not None:
        cuts = [len(times) if start is None else int(times.searchsorted(start)) for start in starts]
    spans = zip(SPLITS, pairwise([0, *cuts, len(times)]), strict=True)
    return {name: [low, high] for name, (low, high) in spans if low < high}


def _of_a_column(samples: Samples, column: str, times: np.ndarray) -> dict[str, Span]:
    spans, end, table = {}, 0, samples.table
    for name, members in read_splits(table, column).items():
        ends = [
            (own[rows - first].min(), own[rows - first].max())
            for rows in members()
            if len(rows)
            for first in [int(rows[0])]
            for own in [_times_in(samples, first, int(rows[-1]) + 1)]
        ]
        low, last = times.searchsorted([np.min(ends), np.max(ends)]).tolist()
        if low < end:
            raise InputError(
                f'{table.name}: some rows that "{column}" calls {name} are no later than those of '
                "the split before, so the model would learn from its future. Put train, val and "
                "test in the order of time, or pass --split none."
            )
        spans[name] = [low, end := last + 1]
    return spans


def _times_in(samples: Samples, start: int, stop: int) -> np.ndarray:
    if samples.time is None:
        return np.arange(start, stop)
    return np.concatenate([*samples.time.read(start, stop)])


def _starts(splits: Mapping[str, Span], times: np.ndarray) -> list:
    """Where there is no such split, whatever comes after this recording is for testing."""
    firsts = {name: times[low].item() for name, (low, _) in splits.items()}
    test = firsts.get("test", np.nextafter(times[-1], np.inf).item())
    return [firsts.get("val", test), test]


def _grid(
    samples: Samples,
    times: np.ndarray,
    columns: np.ndarray | None,
    shape: tuple[int, int, int],
    start: int,
    stop: int,
) -> Iterator[np.ndarray]:
    """`columns` are the places of a wide table's."""
    width, pieces = shape[1] * shape[2], 1 if columns is not None else shape[1]
    with (
        samples.scratch(shape, np.float32) as grid,
        samples.scratch((shape[0] * pieces,), np.bool_) as is_taken,
    ):
        grid[:] = np.nan
        for chunk in samples.chunks():
            steps = times.searchsorted(chunk.times)
            places = steps * pieces + chunk.units
            is_repeat = np.ones(len(places), bool)
            is_repeat[np.unique(places, return_index=True)[1]] = False
            if (row := cells.first_true(is_repeat | is_taken[places])) is not None:
                what = "sensor and time" if samples.id else "time"
                remedy = "" if samples.id else " If a column names the sensors, pass it as --id."
                raise InputError(
                    f"{samples.table.at(chunk.first + row)}: an earlier row has the same {what}. "
                    f"Merge the two, and write any local times with their offset.{remedy}"
                )
            is_taken[places] = True
            if columns is None:
                grid[steps, chunk.units] = chunk.values
            else:
                grid[steps[:, None], columns, 0] = chunk.values
        for low, high in ranges(start, stop, (1 << 21) // width + 1):
            yield np.array(grid[low:high])
