"""The drop-ins go wherever PyG's loaders go, and take what they take."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torch_geometric as pyg
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import ToSparseTensor

import raygraph
from raygraph.streaming.lightning.package import pl
from tests.graphs import NUM_NODES, numbered_data

pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:.*pin_memory")
QUIET = dict.fromkeys(
    ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
) | {"accelerator": "cpu"}


@pytest.fixture
def data():
    torch.manual_seed(0)
    edge_index = pyg.utils.coalesce(torch.randint(30, (2, 100)))
    weight = (edge_index[0] + edge_index[1] / 100).float()
    return Data(
        x=torch.randn(30, 4), y=torch.arange(30) % 2, edge_index=edge_index, edge_weight=weight
    )


def test_pygs_layer_wise_inference_takes_the_loader(data):
    model = pyg.nn.GraphSAGE(4, 8, 2, 3).eval()
    found = model.inference(raygraph.NeighborLoader(data, [-1], batch_size=7))
    torch.testing.assert_close(found, model(data.x, data.edge_index))
    links = raygraph.LinkNeighborLoader(data, [1])
    assert isinstance(links, pyg.loader.LinkNeighborLoader)
    assert isinstance(links.link_sampler, pyg.sampler.NeighborSampler)


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo])
@pytest.mark.parametrize("remove", [True, False])
def test_a_torch_adj_t_gives_batches_with_one(data, layout, remove):
    data.ends = data.edge_index.t().clone()
    whole = pyg.utils.to_dense_adj(data.edge_index, edge_attr=data.edge_weight)[0].t()
    sparse = ToSparseTensor(remove_edge_index=remove, layout=layout)(data)
    for batch in raygraph.NeighborLoader(sparse, [-1], batch_size=7):
        assert (batch.adj_t.layout, "edge_index" in batch) == (layout, not remove)
        expected = whole[batch.n_id[: batch.batch_size]][:, batch.n_id]
        assert torch.equal(batch.adj_t.to_dense()[: batch.batch_size], expected)
        entries = batch.adj_t.to_sparse_coo().coalesce().indices()
        assert torch.equal(batch.ends, batch.n_id[entries.flip(0)].t())


def test_a_heterogeneous_adj_t(data):
    typed = HeteroData(a={"x": data.x}, b={"x": torch.randn(40, 4)})
    typed["a", "to", "b"].edge_index = data.edge_index + torch.tensor([[0], [10]])
    conv = pyg.nn.SAGEConv((4, 4), 3)
    whole = conv((data.x, typed["b"].x), typed["a", "b"].edge_index)
    sparse = ToSparseTensor(layout=torch.sparse_csr)(typed)
    for batch in raygraph.NeighborLoader(sparse, [-1], ("b", torch.arange(5, 40)), batch_size=9):
        found = conv((batch["a"].x, batch["b"].x), batch["a", "b"].adj_t)
        torch.testing.assert_close(found, whole[batch["b"].n_id])


def test_ibmb_takes_mapped_numpy_attributes(data, tmp_path):
    np.save(tmp_path / "x.npy", data.x.numpy())
    expected, data.x = data.x, np.load(tmp_path / "x.npy", mmap_mode="r")
    batches = list(raygraph.IBMBNodeLoader(data, "rand", torch.arange(8), 3, 4))
    assert batches
    assert all(torch.equal(batch.x, expected[batch.n_id]) for batch in batches)


def test_links_of_a_graph_without_edges():
    links = torch.tensor([[0, 5, 99], [7, 5, 3]])
    loader = raygraph.LinkNeighborLoader(Data(num_nodes=100), [], links, batch_size=2)
    assert torch.equal(torch.cat([b.n_id[b.edge_label_index] for b in loader], 1), links)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"time_attr": "time"}, "'edge_label_time' is not set"),
        ({"edge_label_time": torch.ones(1)}, "'time_attr' is not set"),
    ],
)
def test_the_missing_half_of_sampling_in_time_is_named(data, given, expected):
    with pytest.raises(ValueError, match=expected):
        raygraph.LinkNeighborLoader(data, [1], **given)


LOADERS = {
    "nodes": lambda data: raygraph.NeighborLoader(
        data, [2], torch.arange(9), time_attr="time", batch_size=4, input_id=torch.arange(9) + 5
    ),
    "links": lambda data: raygraph.LinkNeighborLoader(
        data, [-1], edge_label=torch.zeros(600), neg_sampling_ratio=1, batch_size=250
    ),
    "node-wise": lambda data: raygraph.IBMBNodeLoader(
        data, None, torch.arange(9), 3, 2, batch_size=2
    ),
    "batch-wise": lambda data: raygraph.IBMBBatchLoader(data, None, 3, torch.arange(50)),
}


@pytest.mark.lightning
@pytest.mark.parametrize("kind", LOADERS)
def test_lightning_predicts_on_a_loader(kind):
    class Outputs(pl.LightningModule):
        def predict_step(self, batch):
            if "output_node_mask" in batch:
                return batch.n_id[batch.output_node_mask].tolist()
            return batch.input_id.tolist(), batch.get("edge_label", torch.zeros(0)).tolist()

    data = numbered_data()
    data.time = torch.arange(NUM_NODES)
    loader = LOADERS[kind](data)
    found = pl.Trainer(**QUIET).predict(Outputs(), loader)
    assert found == [Outputs().predict_step(batch) for batch in loader]


@pytest.mark.lightning
@pytest.mark.parametrize("precision", ["bf16-true", "64-true"])
@pytest.mark.parametrize("feed", ["data module", "loader", "pipeline"])
def test_true_precisions_reach_the_features_and_spare_times(data, tmp_path, precision, feed):
    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.gnn, self.seen = pyg.nn.GraphSAGE(4, 8, 2, 2), set()

        def training_step(self, batch):
            self.seen.add((batch.x.dtype, batch.time.dtype))
            return F.cross_entropy(self.gnn(batch.x, batch.edge_index), batch.y)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    model, options = Model(), QUIET | {"precision": precision, "max_epochs": 1}
    data.time = torch.arange(30).double() + 1.7e9
    if feed == "data module":
        module = raygraph.LightningNodeData(data, num_neighbors=[2], batch_size=16)
        pl.Trainer(**options).fit(model, module)
    elif feed == "loader":
        loader = raygraph.NeighborLoader(data, [2], batch_size=16)
        raygraph.lightning_trainer(**options).fit(model, loader)
    else:
        with raygraph.Pipeline(raygraph.Graph.from_pyg(data, tmp_path)) as pipeline:
            pl.Trainer(**options).fit(model, pipeline.prepare(runtime="local").datamodule())
    assert model.seen == {(model.dtype, torch.float64)}
    assert model.dtype != torch.float32
