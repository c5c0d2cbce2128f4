"""The stitching sampler beside torch_brain's, and the stitcher's memory."""

import ctypes
import re
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch_brain import samplers
from torch_brain.data import Interval
from torchmetrics import MeanSquaredError

import raygraph
from benchmarks.measure import Table, medians


def sampler(library, sequences: int, windows: int):
    start = np.arange(sequences) * 2.0 * windows
    return library.DistributedStitchingFixedWindowSampler(
        sampling_intervals={"recording": Interval(start, start + windows / 2 + 0.5)},
        **{"batch_size": 32, "window_length": 1.0, "step": 0.5, "num_replicas": 1, "rank": 0},
    )


def building() -> Table:
    table = Table(
        "A million windows (target: built 20 times as fast)",
        "",
        "torch_brain, s",
        "raygraph, s",
        "Ratio",
    )
    makers = [partial(sampler, library, 1000, 1000) for library in (samplers, raygraph)]
    passes = [lambda make=make: sum(1 for _ in make()) for make in makers]
    for name, calls, target in (("Building", makers, 20), ("Building, and one pass", passes, 1)):
        theirs, ours = medians(calls, repeats=1 if target == 1 else 3)
        table.row(
            name,
            f"{theirs:.2f}",
            f"{ours:.3f}",
            f"{theirs / ours:.0f}",
            met=theirs >= target * ours,
        )
    return table


def stitcher_memory() -> Table:
    table = Table(
        "The stitcher's memory (target: flat)", "Sequences", "Predictions, MB", "Peak, MB"
    )
    peaks = []
    for sequences in (2, 50, 500):  # The first warms up.
        own, times = sampler(raygraph, sequences, 64), torch.arange(1000).expand(32, -1) / 1000
        stitcher = raygraph.Stitcher(MeanSquaredError(), sampler=own)
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before = megabytes("VmRSS")
        for _ in range(len(own) // 32):
            stitcher.update(None, times, torch.rand(32, 1000, 16), torch.rand(32, 1000, 16))
        stitcher.compute()
        peaks.append(megabytes("VmHWM") - before)
        if len(peaks) > 1:
            table.row(
                sequences,
                f"{len(own) * 64e-3:,.0f}",
                f"{peaks[-1]:.0f}",
                met=peaks[-1] <= 1.5 * peaks[1],
            )
    return table


def megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000
