"""Numbers and dates. Each becomes its normal score, which evens out skew and scale."""

from functools import cache
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from raygraph.importing.encoders.fitted import Encoder

_MOST_KNOTS = 256
_DAY = 86_400e6  # in microseconds
_CYCLES = {"year": 365.2425 * _DAY, "week": 7 * _DAY, "day": _DAY}


class Extent(NamedTuple):
    """Of all of a column's rows, since a sample can miss a rare value or gap."""

    low: float
    high: float
    has_gaps: bool
    num_rows: int
    # The nearest values below and above the sample's median, which in most rows may be the same.
    below: float = -np.inf
    above: float = np.inf


def fit_quantity(
    column: str, kind: str, sample: np.ndarray, extent: Extent, how: dict[str, Any]
) -> Encoder:
    """`sample` is float64, with NaN for a gap. `how` says how the column was read."""
    ends = np.array([extent.low, extent.below, extent.above, extent.high])
    known = np.sort(np.append(sample[np.isfinite(sample)], ends[np.isfinite(ends)]))
    # Evenly spaced in their scores, so that a few values beside a mass of zeros keep their own.
    reach = -NormalDist().inv_cdf(0.5 / len(known))
    places = (_normal_ranks(round(reach, 1)) * len(known)).astype(int)
    knots = np.unique(known[[0, *places, -1]])
    knots = np.union1d(knots, ends[np.isfinite(ends)])
    # Equal values share their middle rank, so a column of mostly zeros stays near zero there.
    ranks = (known.searchsorted(knots) + known.searchsorted(knots, "right")) / (2 * len(known))
    is_flag = set(knots) <= {0, 1}
    scores = knots.tolist() if is_flag else list(map(NormalDist().inv_cdf, ranks.tolist()))
    cycles = [
        name for name, length in _CYCLES.items() if kind == "date" and np.ptp(known % length) > 0
    ]
    settings = how | {"knots": knots.tolist(), "scores": scores, "gaps": extent.has_gaps}
    return Encoder(
        column, kind, 1 + extent.has_gaps + 2 * len(cycles), settings | {"cycles": cycles}
    )


@cache
def _normal_ranks(reach: float) -> np.ndarray:
    return np.array([NormalDist().cdf(z) for z in np.linspace(-reach, reach, _MOST_KNOTS)])


def encode_quantity(encoder: Encoder, values: np.ndarray) -> np.ndarray:
    """The score, a flag for a gap if the fitted table had any, and each cycle's sine and cosine.

    A gap has zeros, so it counts as the median. A value beyond the fitted ones counts as their end.
    """
    settings, is_gap = encoder.settings, np.isnan(values)
    columns = [np.interp(values, settings["knots"], settings["scores"])]
    for length in map(_CYCLES.__getitem__, settings["cycles"]):
        angle = 2 * np.pi * (values % length) / length
        columns += [np.sin(angle), np.cos(angle)]
    columns = [np.where(is_gap, 0, each) for each in columns]
    return np.stack([*columns, is_gap] if settings["gaps"] else columns, 1, dtype=np.float32)
