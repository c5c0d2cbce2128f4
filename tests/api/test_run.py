"""`raygraph.train` and `raygraph.Run`."""

import numpy as np
import pytest
import torch
from pyarrow import parquet

import raygraph
from raygraph import Neighbors, RaygraphError, Run


def test_a_run_gives_its_metrics_its_model_and_its_predictions(numbered, tmp_path):
    before = torch.get_rng_state()
    raygraph.train(numbered.path, tmp_path / "run", model="gcn", epochs=np.int64(3), hidden=8)
    run = Run.open(tmp_path / "run")
    assert (len(run.metrics["epochs"]), run.metrics["test_nodes"]) == (3, 50)
    assert run.predict(tmp_path / "out", probabilities=True)["nodes"] == 200
    with raygraph.Pipeline(numbered).prepare(["all"], runtime="local") as pipeline:
        (batch,) = pipeline.loader("all")
    written = parquet.read_table(tmp_path / "out")["probabilities"].take(batch.n_id.numpy())
    torch.testing.assert_close(run.model()(batch).softmax(1), torch.tensor(written.to_pylist()))
    assert torch.equal(torch.get_rng_state(), before)


def test_batching_is_an_object_or_flags(numbered, tmp_path):
    first = raygraph.train(numbered, tmp_path, batching=Neighbors(num_neighbors=[2]), epochs=1)
    again = raygraph.train(numbered, tmp_path, batching="neighbor", num_neighbors=(2,), resume=True)
    assert again.metrics == first.metrics


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"epoch": 3}, 'no setting "epoch"'),
        ({"model": "gin"}, "model must be"),
        ({"batching": raygraph.Links()}, "For a stock model, batching must be"),
        ({"runtime": "spark"}, "runtime must be"),
        ({"device": "tpu"}, "device must be"),
        ({"node_features": "zeros"}, "node_features must be"),
    ],
)
def test_a_bad_argument_is_named(numbered, tmp_path, flags, expected):
    with pytest.raises(RaygraphError, match=expected):
        raygraph.train(numbered, tmp_path / "run", **flags)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_gpu_that_is_not_there_is_refused(numbered, tmp_path):
    with pytest.raises(RaygraphError, match="torch sees 0 GPUs"):
        raygraph.train(numbered, tmp_path, device="gpu")
