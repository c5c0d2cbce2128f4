import copy

import pytest
import torch
import torch.nn.functional as F

from raygraph import NodeWise, Pipeline, lightning_trainer
from raygraph.training.lightning import pl

QUIET = {
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "accelerator": "cpu",
}


class WithDropout(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.zeros(2, 3)), []

    def training_step(self, batch, batch_idx):
        self.seen.append(batch.n_id.tolist())
        return F.cross_entropy(F.dropout(batch.x / 200) @ self.weight, batch.y)

    def validation_step(self, batch, batch_idx):
        pass

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.1)


@pytest.mark.parametrize("when", ["every_n_train_steps", "every_n_epochs"])
def test_lightning_resumes_exactly_from_every_step(runtime, numbered, tmp_path, when):
    def fit(checkpoint=None, **options):
        model = WithDropout()
        trainer = lightning_trainer(
            max_epochs=3, enable_checkpointing=not checkpoint, **QUIET, **options
        )
        trainer.fit(model, datamodule=copy.copy(pipeline).datamodule(), ckpt_path=checkpoint)
        return model

    with Pipeline(numbered, NodeWise(batch_size=16)).prepare(runtime=runtime) as pipeline:
        before = torch.get_rng_state()
        whole = fit(callbacks=pl.callbacks.ModelCheckpoint(tmp_path, save_top_k=-1, **{when: 1}))
        assert torch.equal(torch.get_rng_state(), before)
        checkpoints = {torch.load(path)["global_step"]: path for path in tmp_path.iterdir()}
        assert len(checkpoints) == (12 if "steps" in when else 3)
        for step, path in checkpoints.items():
            resumed = fit(path)
            assert resumed.seen == whole.seen[step:]
            assert torch.equal(resumed.weight, whole.weight)
