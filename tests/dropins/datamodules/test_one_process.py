import warnings

import pytest
import torch
from torch.utils.data import BatchSampler, SequentialSampler
from torch_geometric.data import Data
from torch_geometric.sampler import BaseSampler, SamplerOutput

from raygraph import (
    ConcatLoader,
    LightningDataset,
    LightningLinkData,
    LightningNodeData,
    LocalFeatureStore,
    LocalGraphStore,
    RaygraphError,
)
from raygraph.streaming.lightning.package import pl
from tests.graphs import SPLITS, WROTE, numbered_data, typed_data

pytestmark = [pytest.mark.lightning, pytest.mark.filterwarnings("ignore:.*pin_memory")]
QUIET = dict.fromkeys(
    ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
)


def seeds(loader):
    return [node for batch in loader for node in batch.n_id[: batch.batch_size].tolist()]


class Counting(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def training_step(self, batch, batch_idx):
        self.seen.append((self.current_epoch, batch))
        return self.weight * 2

    def validation_step(self, batch, batch_idx):
        pass

    def predict_step(self, batch, batch_idx):
        return batch

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def test_splits_are_inferred_and_only_training_shuffles():
    data = numbered_data()
    data.valid_mask, data.train_index = torch.ones(200).bool(), torch.tensor([0])
    del data.test_idx
    module = LightningNodeData(data, num_neighbors=[2], batch_size=7, drop_last=True)
    assert module.test_dataloader is None
    assert seeds(module.val_dataloader()) == list(SPLITS["val"])
    assert seeds(module.predict_dataloader()) == list(range(200))
    trained = seeds(module.train_dataloader())
    assert trained != sorted(trained)
    assert len(set(trained) & set(SPLITS["train"])) == len(trained) == 56
    assert repr(module) == (
        f"LightningNodeData(data={data}, loader=neighbor, num_neighbors=[2], batch_size=7, "
        "drop_last=True, num_workers=0, pin_memory=True, persistent_workers=False)"
    )


def test_evaluation_gets_its_own_time_weights_and_subgraph_type():
    data = numbered_data()
    data.time, data.edge_weight = torch.arange(200), (torch.arange(600) % 2).float()

    def batch_with(**options):
        module = LightningNodeData(
            data, num_neighbors=[9], batch_size=99, eval_loader_kwargs=options
        )
        assert not module.graph_sampler.is_temporal
        return next(iter(module.val_dataloader()))

    timed = batch_with(time_attr="time")
    assert (timed.time[timed.edge_index[0]] <= timed.time[timed.edge_index[1]]).all()
    assert batch_with(weight_attr="edge_weight").edge_weight.all()
    assert batch_with(subgraph_type="induced").num_edges > batch_with().num_edges
    assert batch_with(num_neighbors=[0]).num_edges == 0


def test_batch_samplers_and_workers_are_as_asked():
    common = {"data": numbered_data(), "num_neighbors": [1], "batch_size": 10}
    assert len(LightningNodeData(**common, batch_sampler=None).train_dataloader()) == 7
    given = BatchSampler(SequentialSampler(range(62)), 31, False)
    module = LightningNodeData(**common, batch_sampler=given)
    assert (seeds(module.train_dataloader()), len(module.val_dataloader())) == (
        list(SPLITS["train"]),
        5,
    )
    module = LightningNodeData(
        **common, num_workers=2, prefetch_factor=3, eval_loader_kwargs={"num_workers": 0}
    )
    assert seeds(module.val_dataloader()) == list(SPLITS["val"])
    graphs = [Data(num_nodes=1)] * 5
    module = LightningDataset(graphs, graphs, batch_size=2, drop_last=True, batch_sampler=None)
    assert (len(module.train_dataloader()), len(module.val_dataloader())) == (2, 3)


def test_doubtful_input_is_warned_of_or_refused():
    data = numbered_data()
    del data.train_idx
    with pytest.warns(UserWarning, match="no training split"):
        LightningNodeData(data, num_neighbors=[1])
    with pytest.warns(UserWarning, match="'shuffle=True' option is ignored"):
        LightningDataset([], shuffle=True)
    for mask, message in (
        (torch.ones(200).long(), "read as ids"),
        (torch.ones(200, 3).bool(), "choose one"),
    ):
        data.train_mask = mask
        with pytest.raises(RaygraphError, match=f"'train_mask'.*{message}"):
            LightningNodeData(data, num_neighbors=[1])


def test_the_full_loader_installs_no_warning_filter():
    with pytest.warns(UserWarning, match="Re-setting 'batch_size' to 1"):
        module = LightningNodeData(numbered_data(), loader="full", batch_size=5)
    before = list(warnings.filters)
    (batch,) = module.train_dataloader()
    assert (batch.num_nodes, warnings.filters) == (200, before)


@pytest.mark.parametrize(
    "options",
    [
        {"num_neighbors": [2], "batch_size": 9},
        {"loader": "ibmb-node"},
        {"loader": "ibmb-batch", "num_partitions": 3},
    ],
)
@pytest.mark.parametrize("as_stores", [False, True])
def test_fit_and_predict(options, as_stores):
    given = data = numbered_data()
    if as_stores:
        nodes, edges = torch.arange(200), torch.arange(600)
        features = LocalFeatureStore.from_data(nodes, data.x, data.y, edges, data.edge_attr)
        given = features, LocalGraphStore.from_data(edges, data.edge_index, 200)
    module = LightningNodeData(given, data.train_idx, None, data.val_idx, **options)
    model = Counting()
    trainer = pl.Trainer(max_epochs=1, accelerator="cpu", **QUIET)
    trainer.fit(model, module)
    for batches, expected in (
        ([b for _, b in model.seen], SPLITS["train"]),
        (trainer.predict(model, module), range(200)),
    ):
        outputs = [
            b.n_id[b.output_node_mask if "loader" in options else slice(b.batch_size)]
            for b in batches
        ]
        assert sorted(torch.cat(outputs).tolist()) == list(expected)
        for batch in batches:
            assert torch.equal(batch.x, data.x[batch.n_id])
            assert torch.equal(batch.edge_attr.long(), batch.n_id[batch.edge_index].t())
            assert batch.loss_weight == 1


def test_a_custom_sampler_and_heterogeneous_defaults():
    class SeedsAlone(BaseSampler):
        def sample_from_nodes(self, inputs):
            none = torch.empty(0).long()
            return SamplerOutput(inputs.node, none, none, none, metadata=(inputs.input_id, None))

        def sample_from_edges(self, inputs, neg_sampling=None):
            raise NotImplementedError

    module = LightningNodeData(numbered_data(), node_sampler=SeedsAlone(), batch_size=50)
    assert (module.loader, seeds(module.val_dataloader())) == ("custom", list(SPLITS["val"]))
    (batch,) = LightningNodeData(
        typed_data(), num_neighbors=[1], batch_size=99
    ).predict_dataloader()
    assert batch["paper"].batch_size == 50
    (batch,) = LightningLinkData(
        typed_data(), WROTE, num_neighbors=[1], batch_size=99
    ).predict_dataloader()
    assert batch[WROTE].edge_label_index.shape == (2, 90)


def test_concat_loader_gives_each_loader_in_turn_in_every_epoch_of_fit():
    loader = ConcatLoader({"a": [1, 2], "none": [], "b": torch.utils.data.DataLoader([3, 4, 5])})
    model = Counting()
    pl.Trainer(max_epochs=2, accelerator="cpu", **QUIET).fit(model, loader)
    steps = list(zip(range(1, 6), "aabbb", strict=True))
    assert [(epoch, (int(b), name)) for epoch, (b, name) in model.seen] == [
        (e, s) for e in (0, 1) for s in steps
    ]
    assert (len(loader), list(ConcatLoader({})), len(ConcatLoader({}))) == (5, [], 0)
    with pytest.raises(ValueError, match="max_size_cycle"):
        ConcatLoader({}, "max_size_cycle")


def test_concat_loader_starts_a_loader_in_its_turn_and_resumes():
    started = []

    class Noting(list):
        def __iter__(self):
            started.append(self[0])
            return super().__iter__()

    first, second = (ConcatLoader({"a": Noting([1, 2]), "b": Noting([3, 4])}) for _ in range(2))
    steps = iter(first)
    assert ([next(steps), next(steps)], started) == ([(1, "a"), (2, "a")], [1])
    next(steps)
    second.load_state_dict(first.state_dict())
    assert (list(second), started) == ([(4, "b")], [1, 3, 3])
    assert len(list(second)) == 4
