"""What each rank does in test_ranks.py. As a script, it runs under Lightning's own DDP."""

import json
import sys
from pathlib import Path

import torch
from torch_geometric.data import Data
from torch_geometric.nn import global_mean_pool

import raygraph
from raygraph.streaming.lightning.package import pl
from tests.graphs import WROTE, numbered_data, typed_data

QUIET = {"logger": False, "enable_checkpointing": False, "enable_model_summary": False}


class Recorder(pl.LightningModule):
    def __init__(self, outputs):
        super().__init__()
        self.layer, self.outputs, self.seen = torch.nn.Linear(1, 1), outputs, {}

    def note(self, stage, batch):
        ids = self.outputs(batch)
        weight = getattr(batch, "loss_weight", 1)
        self.seen.setdefault(f"{stage} {self.current_epoch}", []).append([ids.tolist(), weight])
        return self.layer(ids.float().view(-1, 1)).mean() * weight

    def training_step(self, batch, batch_idx):
        loss = self.note("train", batch)
        assert loss.isfinite()
        return loss

    def validation_step(self, batch, batch_idx):
        self.note("val", batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.001)


def observe(make_trainer, nodes):
    """Each case's steps on all ranks."""
    graphs = [Data(x=torch.full((2, 1), float(i))) for i in range(9)]
    links = [(WROTE, typed_data()[WROTE].edge_index[:, :count]) for count in (50, 5)]
    cases = {
        "neighbor": (
            raygraph.LightningNodeData(nodes, num_neighbors=[2], batch_size=13),
            lambda batch: batch.x[: batch.batch_size, 0],
        ),
        "ibmb": (
            raygraph.LightningNodeData(nodes, loader="ibmb-node", num_nodes_per_batch=13),
            lambda batch: batch.x[batch.output_node_mask, 0],
        ),
        "links": (
            raygraph.LightningLinkData(
                typed_data(), links[0], input_val_edges=links[1], num_neighbors=[2], batch_size=20
            ),
            lambda batch: batch[WROTE].input_id,
        ),
        "graphs": (
            raygraph.LightningDataset(graphs, graphs[:3], batch_size=4),
            lambda batch: global_mean_pool(batch.x, batch.batch)[:, 0],
        ),
        "concat": (
            raygraph.ConcatLoader({"a": [0, 1], "b": [], "c": [2, 3, 4]}),
            lambda batch: torch.tensor(batch[:1]),
        ),
    }
    seen = {}
    for name, (data, outputs) in cases.items():
        model = Recorder(outputs)
        make_trainer(max_epochs=2, num_sanity_val_steps=0, **QUIET).fit(model, data)
        seen[name] = [None, None]
        torch.distributed.all_gather_object(seen[name], model.seen)
    return seen


if __name__ == "__main__":
    options = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "enable_progress_bar": False}
    observed = observe(lambda **more: pl.Trainer(**options, **more), numbered_data())
    if torch.distributed.get_rank() == 0:
        Path(sys.argv[1]).write_text(json.dumps(observed))
    # Lightning leaves Gloo's threads running, and they can abort a process that is exiting.
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
