"""Scheduling, on logical GPUs. Where torch has no CUDA, the actors run the GPU form on the CPU."""

from contextlib import closing

import pytest
import ray
import torch

from raygraph import BatchWise, IBMBNodeLoader, NodeWise, Pipeline, RaygraphError
from raygraph.batching.executor import Threads
from raygraph.batching.plans import PlanRequest
from raygraph.kernels.on_device import default_device
from raygraph.runtime.ray import resources
from raygraph.runtime.ray.actors import start_actors
from raygraph.store.location import Location
from tests.conftest import local_ray
from tests.graphs import numbered_data


@pytest.fixture(scope="module", autouse=True)
def two_gpus():
    with local_ray(CPU=3, GPU=2):
        yield


def test_each_actor_holds_a_gpu_of_its_own_and_plans_as_one_process_does(numbered, tmp_path):
    store, root = numbered._store, Location.of(tmp_path)
    alone = Threads(store.topology(), 1, default_device())
    with closing(start_actors(store, None, gpu=True, worthwhile=5)) as actors:
        actors.await_all()
        held = actors.map(lambda *_: tuple(map(int, ray.get_gpu_ids())), None, range(20))
        assert set(held) == {(0,), (1,)}
        for settings in (NodeWise(batch_size=9), BatchWise(batch_size=9)):
            request = PlanRequest.of(store, settings, "train")
            assert (
                request.build(actors, root / "a").digest == request.build(alone, root / "b").digest
            )
    assert resources.free() == {"CPU": 3, "GPU": 2}


def test_gpus_are_taken_unless_the_user_says_otherwise(numbered, tmp_path, capsys):
    def kind(split, **options):
        with Pipeline(numbered, plans=tmp_path).prepare([split], **options) as pipeline:
            assert resources.free()["GPU"] == 2
            return pipeline._plans[split].inputs["device"]

    assert [kind("train"), kind("train", device="cpu")] == ["gpu", "cpu"]
    assert ("torch cannot use" in capsys.readouterr().err) != torch.cuda.is_available()
    assert [kind("val", device="cpu"), kind("val")] == ["cpu", "cpu"]


def test_more_actors_than_gpus_are_refused(numbered, tmp_path, refusal):
    flags = "--plans", tmp_path, "--device", "gpu", "--actors", 3
    assert "3 planning actors with 1 CPU and 1 GPU" in refusal("plan", numbered.path, *flags)


@pytest.mark.parametrize(("device", "message"), [("cuda:99", "torch sees"), ("tpu", "'tpu'")])
def test_a_drop_in_names_a_device_that_it_cannot_use(device, message):
    with pytest.raises(RaygraphError, match=message):
        IBMBNodeLoader(numbered_data(), "rand", [0], 4, 4, device=device)
