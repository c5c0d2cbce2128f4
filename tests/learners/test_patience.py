import shutil
from itertools import pairwise

import pytest
import torch

import raygraph
from raygraph.api.setup import Setup
from raygraph.learners.network.checkpoints import EverySoManySteps
from raygraph.learners.network.patience import cool_down, learning_rate
from raygraph.learners.network.settings import FitSettings


def history(accuracies, losses=None):
    pairs = zip(accuracies, losses or [1] * len(accuracies), strict=True)
    return [{"val_accuracy": accuracy, "val_loss": loss} for accuracy, loss in pairs]


@pytest.mark.parametrize(
    ("epochs", "patience", "expected"),
    [
        (history([1, 2, 3, 4]), 1, None),
        (history([1, 2, 2]), 1, (3, 3)),
        (history([1, 3, 2, 2]), 5, None),
        (history([1, 3, 2, 2, 2, 9]), 5, (5, 7)),
        (history([3, 2, 2, 2], [4, 3, 2, 1]), 2, None),
        (history([3, 2, 2, 2]), None, None),
        ([{"epoch": 1}, {"epoch": 2}], 1, None),
    ],
)
def test_the_cool_down_begins_half_way_through_the_patience(epochs, patience, expected):
    assert cool_down(epochs, patience) == expected


def test_the_rate_falls_without_a_jump_to_zero():
    fit = FitSettings(epochs=100, weight_decay=0)
    rates = [learning_rate(fit, done / 2, (5, 7)) for done in range(10, 15)]
    assert (rates[0], rates[-1]) == (learning_rate(fit, 5, None), 0)
    assert all(later < earlier for earlier, later in pairwise(rates))


def test_it_is_on_by_default_only_without_epochs(numbered):
    def patience(**flags):
        return Setup.of(numbered._store, flags, 1).learner.network.settings.patience

    count = len(numbered._store.labelled(numbered._store.nodes, "train"))
    assert [patience(batch_size=size) for size in (count, -(-count // 2), 1)] == [100, 50, 6]
    assert patience(epochs=9) is None


def test_a_run_ends_early_and_resumes_to_the_same_end_from_every_checkpoint(
    numbered, tmp_path, monkeypatch
):
    save = EverySoManySteps._save

    def save_and_copy(self, trainer, *rest):
        save(self, trainer, *rest)
        shutil.copytree(tmp_path / "whole", tmp_path / f"step-{trainer.global_step}")

    flags = {"hidden": 8, "batch_size": 31, "patience": 4, "checkpoint_steps": 1}
    with monkeypatch.context() as patch:
        patch.setattr(EverySoManySteps, "_save", save_and_copy)
        whole = raygraph.train(numbered, tmp_path / "whole", **flags)
    epochs = whole.metrics["epochs"]
    assert len(epochs) == cool_down(epochs, 4)[1] < 20
    for step in range(2 * len(epochs) - 5, 2 * len(epochs) + 1):
        assert (tmp_path / f"step-{step}").is_dir()
        resumed = raygraph.train(numbered, tmp_path / f"step-{step}", resume=True)
        assert [e["val_loss"] for e in resumed.metrics["epochs"]] == [e["val_loss"] for e in epochs]
        torch.testing.assert_close(
            resumed.model().state_dict(), whole.model().state_dict(), rtol=0, atol=0
        )
