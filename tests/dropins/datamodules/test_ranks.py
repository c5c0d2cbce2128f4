"""The data modules on two ranks, under Lightning's own DDP and under Ray Train."""

import json
import subprocess
import sys

import pytest
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer

import raygraph
from tests.conftest import ROOT, local_ray
from tests.dropins.datamodules.ranks import observe
from tests.graphs import SPLITS

pytestmark = pytest.mark.lightning
EXPECTED = {
    "neighbor": SPLITS,
    "ibmb": SPLITS,
    "links": {"train": range(50), "val": range(5)},
    "graphs": {"train": range(9), "val": range(3)},
}


@pytest.fixture(scope="module", params=["ddp", pytest.param("ray", marks=pytest.mark.slow)])
def seen(request, numbered, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    if request.param == "ddp":
        command = [sys.executable, "-m", "tests.dropins.datamodules.ranks", folder / "seen.json"]
        subprocess.run(command, cwd=ROOT, check=True, timeout=300)
        return json.loads((folder / "seen.json").read_text())
    with local_ray(CPU=2), raygraph.serve_features(numbered) as features:
        stores = features, features.graph_store()
        trainer = TorchTrainer(
            lambda: observe(raygraph.lightning_trainer, stores),
            scaling_config=ScalingConfig(num_workers=2),
            run_config=RunConfig(storage_path=str(folder)),
        )
        return trainer.fit().return_value


@pytest.mark.parametrize("case", EXPECTED)
def test_each_output_is_on_exactly_one_rank_with_its_share_as_weight(seen, case):
    first, second = seen[case]
    assert list(first) == ["train 0", "val 0", "train 1", "val 1"]
    for stage in first:
        steps = list(zip(first[stage], second[stage], strict=True))
        outputs = sorted(output for step in steps for ids, _ in step for output in ids)
        assert outputs == list(EXPECTED[case][stage.split()[0]])
        for (own, weight), (other, _) in steps:
            assert weight == pytest.approx(2 * len(own) / (len(own) + len(other)))
    assert case == "graphs" or first["train 0"] != first["train 1"]


def test_a_concat_loader_takes_five_steps_in_each_epoch(seen):
    assert [[len(steps) for steps in rank.values()] for rank in seen["concat"]] == [[5, 5]] * 2
