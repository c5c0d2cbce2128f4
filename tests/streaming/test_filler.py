import copy

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as gnn
import torchmetrics

from raygraph.models.settings import STOCK_MODELS
from raygraph.store.schema import Attribute
from raygraph.streaming.batch import to_batch
from raygraph.streaming.filler import NoRows
from tests.graphs import plain_contents, plain_model

CONTENTS = plain_contents(
    [Attribute(name="x", dtype="float16", shape=[4])],
    [Attribute(name="weight", dtype="float32", shape=[])],
    Attribute(name="y", dtype="int64", shape=[]),
)

MODELS = {
    "gcn": lambda: gnn.GCN(4, 8, 2, 3, norm="batch_norm"),
    "sage": lambda: gnn.GraphSAGE(4, 8, 2, 3, norm="layer_norm", jk="cat"),
    "sage-max": lambda: gnn.GraphSAGE(4, 8, 2, 3, aggr="max", norm="graph_norm"),
    "gat": lambda: gnn.GAT(4, 8, 2, 3, heads=2, dropout=0.5),
    "gatv2": lambda: gnn.GAT(4, 8, 2, 3, v2=True),
    "gin": lambda: gnn.GIN(4, 8, 2, 3, norm="batch_norm"),
    "edge-cnn": lambda: gnn.EdgeCNN(4, 8, 2, 3),
    "transformer": lambda: gnn.TransformerConv(4, 3),
    "sgc": lambda: gnn.SGConv(4, 3, K=2),
}
LOSSES = {
    "cross-entropy": F.cross_entropy,
    "class-weights": lambda out, y: F.cross_entropy(out, y, torch.ones(3), label_smoothing=0.1),
    "module": torch.nn.CrossEntropyLoss(),
    "nll": lambda out, y: F.nll_loss(out.log_softmax(-1), y),
    "bce": lambda out, y: F.binary_cross_entropy_with_logits(out[:, 0], y.float()),
    "rmse": lambda out, y: (out[:, 0] - y).square().mean().sqrt(),
}


def assert_zero_gradient(model):
    # DDP waits for ever if a parameter is left without a gradient.
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            assert type(parameter.grad) is torch.Tensor, name
            assert not parameter.grad.any(), name


def test_filler_has_the_fields_of_a_batch_and_no_output():
    batch = to_batch(CONTENTS, None)
    assert (batch.loss_weight, batch.batch_size, batch.num_nodes) == (0.0, 0, 0)
    assert (batch.x.shape, batch.x.dtype) == ((0, 4), torch.float32)
    assert batch.edge_index.shape == (2, 0)
    assert batch.n_id[batch.output_node_mask].tolist() == []
    assert type(copy.deepcopy(batch).to("cpu").y) is NoRows


@pytest.mark.parametrize("name", MODELS)
def test_a_pyg_model_gets_a_zero_gradient_and_keeps_its_statistics(name):
    model, batch = MODELS[name](), to_batch(CONTENTS, None)
    model(torch.randn(5, 4), torch.tensor([[0, 1], [1, 2]]))
    before = copy.deepcopy(model.state_dict())
    mask = batch.output_node_mask
    loss = F.cross_entropy(model(batch.x, batch.edge_index)[mask], batch.y[mask])
    (loss * batch.loss_weight).backward()
    assert loss.item() == 0
    assert_zero_gradient(model)
    for key, value in model.state_dict().items():
        assert key.endswith("num_batches_tracked") or torch.equal(value, before[key]), key


@pytest.mark.parametrize("kind", ["sage", "gcn", "gat"])
def test_a_stock_model_gets_a_zero_gradient(kind):
    model, batch = plain_model(STOCK_MODELS[kind], 4, 3), to_batch(CONTENTS, None)
    F.cross_entropy(model(batch), batch.y).backward()
    assert_zero_gradient(model)


@pytest.mark.parametrize("name", LOSSES)
def test_a_mean_loss_is_zero(name):
    model, batch = torch.nn.Linear(4, 3), to_batch(CONTENTS, None)
    loss = LOSSES[name](model(batch.x)[: batch.batch_size], batch.y[: batch.batch_size])
    (loss * batch.loss_weight).backward()
    assert (type(loss), loss.item()) == (torch.Tensor, 0)
    assert_zero_gradient(model)


@pytest.mark.parametrize(
    ("metric", "takes_scores"),
    [
        (torchmetrics.Accuracy("multiclass", num_classes=3), True),
        (torchmetrics.Accuracy("multiclass", num_classes=3, top_k=2), True),
        (torchmetrics.F1Score("multiclass", num_classes=3, average="macro"), True),
        (torchmetrics.ConfusionMatrix("multiclass", num_classes=3), True),
        (torchmetrics.AUROC("multiclass", num_classes=3), True),
        (torchmetrics.AveragePrecision("multiclass", num_classes=3), True),
        (torchmetrics.Accuracy("binary"), False),
        (torchmetrics.AUROC("binary"), False),
        (torchmetrics.MeanSquaredError(), False),
        (torchmetrics.MeanAbsoluteError(), False),
        (torchmetrics.R2Score(), False),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_metric_is_unchanged(metric, takes_scores):
    def update(metric, out, y):
        metric.update(*((out, y) if takes_scores else (out[:, 0], y % 2)))

    out, y = torch.randn(12, 3, generator=torch.Generator().manual_seed(0)), torch.arange(12) % 3
    undisturbed, batch = metric.clone(), to_batch(CONTENTS, None)
    update(undisturbed, out, y)
    for arguments in [(batch.x[:, :3], batch.y), (out, y), (batch.x[:, :3], batch.y)]:
        update(metric, *arguments)
    assert torch.equal(metric.compute(), undisturbed.compute())


def test_a_real_nan_is_not_hidden():
    assert torch.cat([to_batch(CONTENTS, None).weight, torch.tensor([torch.nan])]).isnan().all()


@pytest.mark.slow
@pytest.mark.parametrize("whole_step", [False, True])
def test_a_compiled_model_takes_a_filler(whole_step):
    def step(model, x, edge_index, y):
        return F.cross_entropy(model(x, edge_index), y)

    torch.compiler.reset()
    model, batch = gnn.GraphSAGE(4, 8, 2, 3), to_batch(CONTENTS, None)
    compiled = torch.compile(step if whole_step else model, backend="aot_eager", dynamic=True)
    given = batch.x, batch.edge_index, batch.y
    loss = compiled(model, *given) if whole_step else step(compiled, *given)
    loss.backward()
    assert loss == 0
    assert_zero_gradient(model)
