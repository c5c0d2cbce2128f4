import pytest
import torch

from raygraph import Neighbors, NodeWise, Pipeline
from raygraph.streaming.loader import Tuning


@pytest.mark.parametrize(
    ("batching", "budget", "times_prepared"),
    [(NodeWise, 1 << 20, 5), (NodeWise, 9000, 1), (Neighbors, 1 << 20, 0)],
)
def test_a_split_that_fits_is_prepared_once_and_its_batches_stay_the_same(
    numbered, batching, budget, times_prepared
):
    prepared = []
    with Pipeline(numbered, batching(batch_size=13)).prepare("train", runtime="local") as pipeline:
        plain, keeping = pipeline.loader("train"), pipeline.loader("train", rank=0, world_size=1)
        keeping._tune(Tuning(prepare=lambda b: prepared.append(1) or b, overlaps=False), budget)
        for _ in range(3):
            found, expected = ([b.to_dict() for b in loader] for loader in (keeping, plain))
            torch.testing.assert_close(found, expected)
    assert len(prepared) == times_prepared
