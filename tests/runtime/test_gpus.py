"""Scheduling, on logical GPUs. Where torch has no CUDA, the actors run the GPU form on the CPU."""

import os
import uuid
from contextlib import closing
from functools import partial

import pytest
import ray
import torch

from raygraph import BatchWise, IBMBNodeLoader, NodeWise, Pipeline, RaygraphError
from raygraph.batching.executor import Threads
from raygraph.batching.plans import PlanRequest
from raygraph.kernels.on_device import default_device
from raygraph.runtime.choice import choose_runtime
from raygraph.runtime.ray import gpus, resources
from raygraph.runtime.ray.actors import start_actors
from raygraph.runtime.settings import Placement
from raygraph.runtime.workers import Workers
from raygraph.store.location import Location
from tests.conftest import local_ray
from tests.graphs import numbered_data


@pytest.fixture(scope="module", autouse=True)
def two_gpus():
    with local_ray(CPU=3, GPU=2):
        yield


@pytest.mark.slow
def test_each_actor_holds_a_gpu_of_its_own_and_plans_as_one_process_does(numbered, tmp_path):
    store, root = numbered._store, Location.of(tmp_path)
    alone = Threads(store.topology(), 1, default_device())
    with closing(start_actors(store, None, gpu=True, seconds=5)) as actors:
        actors.await_all()
        held = actors.map(lambda *_: tuple(map(int, ray.get_gpu_ids())), None, range(20))
        assert set(held) == {(0,), (1,)}
        for settings in (NodeWise(batch_size=9), BatchWise(batch_size=9)):
            request = PlanRequest.of(store, settings, "train")
            assert (
                request.build(actors, root / "a").digest == request.build(alone, root / "b").digest
            )
    assert resources.free() == {"CPU": 3, "GPU": 2}


@pytest.mark.slow
def test_a_prediction_keeps_one_process_and_one_model_for_each_gpu(numbered):
    class Work:
        model = None

        def __call__(self, piece):
            self.model = self.model or uuid.uuid4().hex
            return os.environ["CUDA_VISIBLE_DEVICES"], os.getpid(), self.model

    with Workers(choose_runtime("ray"), 2, gpu=True).predicting(numbered._store) as (workers, _):
        passes = [set(workers.map(Work(), range(20))) for _ in range(2)]
    assert [sorted(device for device, _, _ in found) for found in passes] == [["0", "1"]] * 2
    assert len({process for found in passes for _, process, _ in found}) == 2
    assert resources.free() == {"CPU": 3, "GPU": 2}


def have_gpus(count, device):
    return Workers.start(Placement(workers=count, device=device, runtime="ray"), "worker").gpu


def kind_of_plan(graph, folder, split, **options):
    with Pipeline(graph, plans=folder).prepare([split], **options) as pipeline:
        assert resources.free()["GPU"] == 2
        return pipeline._plans[split].inputs["device"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.slow
def test_gpus_that_torch_cannot_use_are_not_taken(numbered, tmp_path, capsys, refusal):
    assert kind_of_plan(numbered, tmp_path, "train") == "cpu"
    assert "that torch cannot use" in capsys.readouterr().err
    assert not have_gpus(1, "auto")
    said = refusal("train", numbered.path, "--out", tmp_path / "run", "--device", "gpu")
    assert "torch cannot use those of the machine" in said


@pytest.mark.slow
def test_usable_gpus_are_taken_if_each_worker_gets_one(numbered, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(gpus, "_nodes_without_cuda", list)
    kind = partial(kind_of_plan, numbered, tmp_path)
    assert [kind("train"), kind("train", device="cpu")] == ["gpu", "cpu"]
    assert [kind("val", device="cpu"), kind("val")] == ["cpu", "cpu"]
    assert [have_gpus(count, "auto") for count in (2, 3)] == [True, False]
    assert "With 2 GPUs for 3 workers, they use CPUs" in capsys.readouterr().err
    with pytest.raises(RaygraphError, match='pass device="cpu"'):
        have_gpus(3, "gpu")


def test_more_actors_than_gpus_are_refused(numbered, tmp_path, refusal):
    flags = "--plans", tmp_path, "--device", "gpu", "--actors", 3
    assert "3 planning actors with 1 CPU and 1 GPU" in refusal("plan", numbered.path, *flags)


@pytest.mark.parametrize(("device", "message"), [("cuda:99", "torch sees"), ("tpu", "'tpu'")])
def test_a_drop_in_names_a_device_that_it_cannot_use(device, message):
    with pytest.raises(RaygraphError, match=message):
        IBMBNodeLoader(numbered_data(), "rand", [0], 4, 4, device=device)
