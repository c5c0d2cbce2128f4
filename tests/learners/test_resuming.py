import copy

import pytest
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader

from raygraph import ConcatLoader, NodeWise, Pipeline, RaygraphError, lightning_trainer
from raygraph.streaming.lightning.package import pl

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
@pytest.mark.slow_on_ray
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


class OneCycle(WithDropout):
    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        steps = self.trainer.estimated_stepping_batches
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=steps)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class ReadsItFirst(WithDropout):
    def on_train_start(self):
        list(self.trainer.train_dataloader)


class PeeksInEachStep(WithDropout):
    def on_train_batch_start(self, batch, batch_idx):
        next(iter(self.trainer.train_dataloader))


def concatenated(pipeline):
    return ConcatLoader({name: pipeline.loader(name) for name in ("val", "train", "test")})


FEEDS = {
    "datamodule": Pipeline.datamodule,
    "loader": lambda p: p.loader("train"),
    "concat": concatenated,
}


@pytest.mark.lightning
@pytest.mark.parametrize(
    ("module", "feed", "trainer"),
    [
        (OneCycle, "datamodule", pl.Trainer),
        *(
            (module, feed, lightning_trainer)
            for module in (OneCycle, ReadsItFirst, PeeksInEachStep)
            for feed in ("loader", "concat")
        ),
    ],
)
def test_whoever_reads_the_loader_too_it_resumes_exactly(numbered, tmp_path, module, feed, trainer):
    class Model(module):
        def training_step(self, batch, batch_idx):
            return super().training_step(batch[0] if feed == "concat" else batch, batch_idx)

    def fit(checkpoint=None, **options):
        model = Model()
        fitting = trainer(max_epochs=3, enable_checkpointing=not checkpoint, **QUIET, **options)
        fitting.fit(model, FEEDS[feed](copy.copy(pipeline)), ckpt_path=checkpoint)
        return model.seen

    with Pipeline(numbered, NodeWise(batch_size=21)).prepare(runtime="local") as pipeline:
        saving = pl.callbacks.ModelCheckpoint(
            tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1
        )
        whole = fit(callbacks=saving)
        assert len(whole) == (15 if feed == "concat" else 9)
        for step in range(1, len(whole)):
            assert fit(tmp_path / f"step={step}.ckpt") == whole[step:]


def test_lightning_cannot_resume_inside_a_concat_loader_without_a_length(tmp_path):
    class Endless(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(range(5))

    class Model(WithDropout):
        def training_step(self, batch, batch_idx):
            return self.weight.sum()

    loader = ConcatLoader({"a": DataLoader(Endless())})
    saving = pl.callbacks.ModelCheckpoint(tmp_path, "last", every_n_train_steps=2)
    lightning_trainer(max_steps=2, callbacks=saving, **QUIET).fit(Model(), loader)
    again = lightning_trainer(max_steps=4, enable_checkpointing=False, **QUIET)
    with pytest.raises(RaygraphError, match="has no length"):
        again.fit(Model(), loader, ckpt_path=tmp_path / "last.ckpt")
