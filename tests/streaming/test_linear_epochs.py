"""An epoch puts its outputs in order once, however many tasks make its batches."""

import pickle

import numpy as np
import pytest

from raygraph import Links, Neighbors, Pipeline, WindowPipeline
from raygraph.batching import schedule
from tests.graphs import write_table


@pytest.mark.parametrize("kind", ["neighbors", "links", "windows"])
def test_tasks_in_one_process_share_an_epochs_order(numbered, tmp_path, monkeypatch, kind):
    series = {"s": write_table(tmp_path / "s", {"time": [0.0, 99], "v": [1.0, 2]})}
    pipeline = {
        "neighbors": Pipeline(numbered, Neighbors(batch_size=5), seed=41),
        "links": Pipeline(numbered, Links(batch_size=40), seed=41),
        "windows": WindowPipeline(
            series, {"train": {"a": [(0, 99)]}}, window_length=1, batch_size=9, seed=41
        ),
    }[kind]
    sorted_sizes, argsort = [], np.argsort

    def counting(values, *args, **options):
        if values.dtype == np.uint64:
            sorted_sizes.append(len(values))
        return argsort(values, *args, **options)

    with pipeline.prepare(runtime="local"):
        supplier = pipeline._splits["train"].supplier
        monkeypatch.setattr(schedule.np, "argsort", counting)
        for epoch in range(2):
            for number in range(10):
                next(pickle.loads(pickle.dumps(supplier))(epoch, [number]))
    assert sorted_sizes == [sum(supplier.num_outputs)] * 2
