"""The guarantees under a user's own TorchTrainer. One run for each number of workers."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
import torchmetrics
from ray.train import RunConfig, ScalingConfig, TrainingFailedError
from ray.train.torch import TorchTrainer, prepare_model
from torch_geometric.nn import GCN

import raygraph
from raygraph.batching.schedule import permutation
from raygraph.streaming.lightning.package import pl
from tests.graphs import NUM_NODES, SPLITS

BATCHINGS = {
    5: raygraph.NodeWise(num_auxiliary_nodes=4, batch_size=13, group_size=4, eval_batch_size=12),
    1: raygraph.NodeWise(num_auxiliary_nodes=4),
}
EPOCHS = 2


def new_model(norm=None):
    torch.manual_seed(0)
    return GCN(2, 8, 2, 3, norm=norm).double()


def logits_and_labels(model, batch):
    mask = batch.output_node_mask
    return model(batch.x.double() / NUM_NODES, batch.edge_index)[mask], batch.y[mask]


def gradient(model, loss):
    model.zero_grad()
    loss.backward()
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


class Recorder(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.gnn = new_model("batch_norm")
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=3)
        self.seen, self.losses = {}, []

    def record(self, split, batch):
        if not self.trainer.sanity_checking:
            steps = self.seen.setdefault((split, self.current_epoch), [])
            steps.append(batch.n_id[batch.output_node_mask].tolist())
        return logits_and_labels(self.gnn, batch)

    def training_step(self, batch, batch_idx):
        loss = F.cross_entropy(*self.record("train", batch))
        self.losses.append(loss.item())
        return loss * batch.loss_weight

    def validation_step(self, batch, batch_idx):
        self.record("val", batch)

    def test_step(self, batch, batch_idx):
        logits, y = self.record("test", batch)
        self.accuracy.update(logits, y)
        self.log("accuracy", self.accuracy, batch_size=batch.batch_size)
        self.log("loss", F.cross_entropy(logits, y), batch_size=batch.batch_size, sync_dist=True)

    def predict_step(self, batch, batch_idx):
        self.record("all", batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def observe(pipeline):
    model = prepare_model(new_model())
    gradients = [
        gradient(model, F.cross_entropy(*logits_and_labels(model, batch)) * batch.loss_weight)
        for batch in pipeline.loader("train")
    ]
    module, data = Recorder(), pipeline.datamodule()
    trainer = raygraph.lightning_trainer(max_epochs=EPOCHS, logger=False)
    trainer.fit(module, datamodule=data)
    (metrics,) = trainer.test(module, datamodule=data, verbose=False)
    trainer.predict(module, datamodule=data)
    observed = {"gradients": gradients, "seen": module.seen, "losses": module.losses}
    return observed | {"metrics": metrics, "model": module.gnn}


def fit(train_loop, workers, storage):
    # Two workers take both CPUs, which would starve any Ray Data task that asked for one.
    each = {"CPU": 0.5 if workers == 3 else 2 // workers}
    scaling = ScalingConfig(num_workers=workers, resources_per_worker=each)
    run_config = RunConfig(storage_path=str(storage))
    return TorchTrainer(train_loop, scaling_config=scaling, run_config=run_config).fit()


@pytest.fixture(scope="module")
def pipelines(two_cpus, numbered):
    # Both ways of reading are covered: through the cache, and through Ray Data every epoch.
    five = raygraph.Pipeline(numbered, BATCHINGS[5])
    one = raygraph.Pipeline(numbered, BATCHINGS[1], cache_bytes=0)
    with five.prepare([*SPLITS, "all"]), one.prepare([*SPLITS, "all"]):
        yield {5: five, 1: one}


@pytest.fixture(
    scope="module",
    params=[2, *(pytest.param(workers, marks=pytest.mark.slow) for workers in (1, 3))],
    ids="{}-workers".format,
)
def run(request, pipelines, tmp_path_factory):
    def train_loop():
        ranks = [None] * torch.distributed.get_world_size()
        own = {count: observe(pipeline) for count, pipeline in pipelines.items()}
        torch.distributed.all_gather_object(ranks, own)
        return pickle.dumps(ranks)  # Ray Train refuses to return tensors.

    return pickle.loads(fit(train_loop, request.param, tmp_path_factory.mktemp("run")).return_value)


@pytest.fixture(params=BATCHINGS, ids="{}-batches".format)
def num_batches(request):
    return request.param


@pytest.fixture
def ranks(run, num_batches):
    return [rank[num_batches] for rank in run]


@pytest.fixture
def alone(pipelines, num_batches):
    """A split's batches as one worker reads them."""
    return lambda split: list(copy.copy(pipelines[num_batches]).loader(split))


def steps_in_order(ranks, key):
    steps = zip(*(rank["seen"][key] for rank in ranks), strict=True)
    return [nodes for step in steps for nodes in step if nodes]


def test_each_output_is_trained_on_and_evaluated_exactly_once(ranks, num_batches):
    expected = [(split, epoch) for epoch in range(EPOCHS) for split in ("train", "val")]
    assert list(ranks[0]["seen"]) == [*expected, ("test", EPOCHS), ("all", EPOCHS)]
    for split, epoch in ranks[0]["seen"]:
        batches = steps_in_order(ranks, (split, epoch))
        assert split == "all" or len(batches) == num_batches
        nodes = sorted(node for batch in batches for node in batch)
        assert nodes == list(SPLITS.get(split, range(NUM_NODES)))


def test_the_order_is_that_of_one_worker(ranks, pipelines, num_batches):
    planned = pipelines[num_batches]._plans["train"].file.read(range(num_batches))
    for epoch in range(EPOCHS):
        order = [planned[number] for number in permutation(num_batches, 0, epoch)]
        expected = [batch["n_id"][: batch["hop_ends"][0]].tolist() for batch in order]
        assert steps_in_order(ranks, ("train", epoch)) == expected


def test_the_gradient_is_one_workers_on_the_same_batches(ranks, alone):
    model, batches, expected = new_model(), alone("train"), []
    for start in range(0, len(batches), len(ranks)):
        pairs = [logits_and_labels(model, batch) for batch in batches[start : start + len(ranks)]]
        logits, labels = map(torch.cat, zip(*pairs, strict=True))
        expected.append(gradient(model, F.cross_entropy(logits, labels)))
    for rank in ranks:
        torch.testing.assert_close(rank["gradients"], expected, rtol=1e-9, atol=1e-12)


def test_filler_steps_change_no_loss_or_metric(ranks, alone):
    model = ranks[0]["model"].eval()
    pairs = [logits_and_labels(model, batch) for batch in alone("test")]
    logits, labels = map(torch.cat, zip(*pairs, strict=True))
    expected = {
        "accuracy": (logits.argmax(1) == labels).double().mean().item(),
        "loss": F.cross_entropy(logits, labels).item(),
    }
    for rank in ranks:
        assert torch.tensor(rank["losses"]).isfinite().all()
        assert rank["metrics"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
@pytest.mark.timeout(150)  # A stuck collective would wait for 30 minutes.
def test_an_error_on_one_rank_ends_the_run_with_that_error(pipelines, tmp_path):
    class Failing(Recorder):
        def training_step(self, batch, batch_idx):
            if self.global_rank == 1 and batch_idx == 1:
                raise KeyError("only on rank 1")
            return super().training_step(batch, batch_idx)

    def train_loop():
        trainer = raygraph.lightning_trainer(max_epochs=EPOCHS, logger=False)
        trainer.fit(Failing(), datamodule=pipelines[5].datamodule())

    with pytest.raises(TrainingFailedError, match="only on rank 1") as caught:
        fit(train_loop, 2, tmp_path)
    assert {rank: type(e) for rank, e in caught.value.worker_failures.items()} == {1: KeyError}


@pytest.mark.slow_on_ray
def test_lightning_runs_outside_ray_train_and_without_validation(numbered, runtime):
    module = Recorder()
    with raygraph.Pipeline(numbered, BATCHINGS[5]).prepare("train", runtime=runtime) as pipeline:
        trainer = raygraph.lightning_trainer(
            max_epochs=1, logger=False, enable_checkpointing=False, accelerator="cpu"
        )
        trainer.fit(module, datamodule=pipeline.datamodule())
    assert {key: len(steps) for key, steps in module.seen.items()} == {("train", 0): 5}
