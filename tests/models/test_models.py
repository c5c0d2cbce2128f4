from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from raygraph import Graph, Neighbors
from raygraph.api.setup import Setup
from raygraph.batching.layout import of_plan
from raygraph.batching.subgraphs import SampledSubgraphs
from raygraph.kernels.subgraph import induce
from raygraph.learners.network.fitted import untrained_model
from raygraph.models.inputs import Standardized
from raygraph.models.settings import STOCK_MODELS
from raygraph.runtime.local import MappedFeatures
from raygraph.streaming.batch import to_batch
from raygraph.streaming.contents import Contents
from raygraph.streaming.joining import JoinFeatures
from tests.graphs import plain_contents, plain_model, topology_of, typed_data
from tests.inference.runs import skip_of


def random_batch(num_edges):
    """With parallel edges, loops, and nodes that reach no output."""
    src, dst = np.random.default_rng(0).integers(40, size=(2, num_edges))
    incoming = topology_of(40, np.append(src, src[:20]), np.append(dst, dst[:20])).incoming
    subgraph = induce(incoming, np.array([7, 3, 30]), np.arange(40))
    arrays = of_plan(SimpleNamespace(typed=False), subgraph._asdict())
    batch = to_batch(plain_contents(), arrays | {"in_degree": np.diff(subgraph.indptr)})
    batch.x = torch.randn(40, 5, generator=torch.Generator().manual_seed(0))
    return batch


def on_every_node(model, batch):
    x = batch.x
    for depth, activation in enumerate([*model.activations, lambda x: x]):
        x = activation(model.convs[depth](x, batch.edge_index) + skip_of(model, depth, x))
    return x[batch.output_node_mask]


@pytest.mark.parametrize("num_edges", [0, 70])
@pytest.mark.parametrize(("layers", "residual"), [(1, True), (3, False), (4, True), (9, False)])
@pytest.mark.parametrize("kind", ["sage", "gcn", "gat"])
def test_skipping_rows_changes_neither_logits_nor_gradients(kind, layers, residual, num_edges):
    torch.manual_seed(0)
    model = plain_model(
        replace(STOCK_MODELS[kind], layers=layers, hidden=8, residual=residual), 5, 3
    ).eval()
    assert len(model.skips) == (2 + (kind == "gcn") if layers == 4 else 0)
    batch, parameters = random_batch(num_edges), list(model.convs.parameters())
    found, expected = (
        (logits, torch.autograd.grad(logits.square().sum(), parameters))
        for logits in (model(batch), on_every_node(model, batch))
    )
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)
    assert torch.equal(model(model.precompute(batch)), found[0])
    assert ("x" not in batch) == (kind == "sage" and layers > 1)


def test_only_large_features_are_standardised():
    model = Standardized(4)
    model.standardize(torch.tensor([0.01, 5e4, 0, 2000]), torch.tensor([0.1, 1e4, 10, 0]))
    assert model.shift.tolist() == [0, 5e4, 0, 2000]
    assert model.scale.tolist() == pytest.approx([1, 1e-4, 0.1, 5e-4])


def test_short_rows_are_lengthened_among_types_only():
    for among_types, scale in ((True, 8), (False, 1)):
        layer = Standardized(2, among_types=among_types)
        layer.standardize(torch.tensor([0.3, 0]), torch.tensor([0, 0.4]))
        assert layer.scale.tolist() == pytest.approx([scale] * 2)


@pytest.mark.parametrize("kind", ["sage", "gcn", "gat"])
def test_a_typed_model_uses_every_weight_and_skips_only_rows_that_do_not_matter(kind, tmp_path):
    store = Graph.from_pyg(typed_data(), tmp_path / "graph", partitions=1)._store
    contents = Contents.select(store, "x", gcn_norm=False)
    subgraphs = SampledSubgraphs(store, Neighbors(num_neighbors=[2] * 3, batch_size=3), "train", 0)
    supplier = JoinFeatures(store, subgraphs, MappedFeatures(store), contents)
    (arrays,) = map(supplier.completed, supplier(0, [0]))
    setup = Setup.of(store, {"model": kind, "layers": 2}, 1)
    model = untrained_model(setup.learner.model, setup.task).eval()
    for batch in (to_batch(contents, None), to_batch(contents, arrays)):
        found = model(batch)
        trained = [each for each in model.parameters() if each.requires_grad]
        assert all(each.isfinite().all() for each in torch.autograd.grad(found.sum(), trained))
    for nodes in batch.node_stores:
        nodes.hop_ends = [nodes.num_nodes]
    torch.testing.assert_close(found, model(batch)[: batch.batch_size], rtol=1e-3, atol=1e-4)
