"""The library on other systems, and what it leaves of a process's global state."""

import gc
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import warnings

import pytest
import torch

import raygraph
from raygraph.streaming.lightning.package import pl
from tests.conftest import ROOT
from tests.graphs import numbered_data

# Others' modules come first: they have their own ways on Windows, and their own global state.
PRELUDE = """
import ctypes, os, sys
import filelock, numba, psutil, pyarrow.dataset, pytorch_lightning, torch_geometric, torch._dynamo
import matplotlib.figure
from matplotlib.backends import backend_agg

def no_own_process(name, *args, load=ctypes.CDLL, **options):
    assert name is not None, "CDLL(None)"
    return load(name, *args, **options)

import platform; platform.libc_ver = lambda: ("", "")
ctypes.CDLL = no_own_process
del os.getuid, os.fork
sys.modules.update(fcntl=None, resource=None, pwd=None, pymetis=None, ray=None)

from tests.test_good_neighbour import use_it
use_it(sys.argv[1])
"""


def global_state():
    loggers = logging.root.manager.loggerDict
    return {
        "environment": {k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"},
        "warnings": list(warnings.filters),
        "loggers": {
            name: (logger.level, logger.propagate, list(logger.handlers))
            for name, logger in {**loggers, "": logging.root}.items()
            if isinstance(logger, logging.Logger)
            and (logger.level or logger.handlers or not logger.propagate)
        },
        "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "torch": (torch.get_num_threads(), set(torch.serialization.get_safe_globals())),
        "start method": multiprocessing.get_start_method(allow_none=True),
    }


def use_it(folder):
    """In a new process that has no POSIX-only call, no pymetis and no Ray."""
    before = global_state()
    for name in set(raygraph.__all__) - {"serve_features"}:
        getattr(raygraph, name)
    data = numbered_data()
    graph = raygraph.Graph.from_pyg(data, f"{folder}/graph")
    run = raygraph.train(graph, f"{folder}/run", epochs=1)
    assert (run.predict(f"{folder}/out")["nodes"], len(run.score([1]))) == (200, 1)
    assert len(list(raygraph.NeighborLoader(data, [2], batch_size=100))) == 2
    assert len(list(raygraph.IBMBNodeLoader(data, "rand", [0, 1], 2, 1))) == 2
    with pytest.raises(raygraph.RaygraphError, match="pip install pymetis"):
        raygraph.IBMBBatchLoader(data, "rand", 2, [0, 1])
    assert_unchanged(before)

    from raygraph.cli import main

    assert main(["predict", f"{folder}/run", "--out", f"{folder}/out"]) == 0


def assert_unchanged(before):
    for name, now in global_state().items():
        if name == "loggers":  # What others set up when they are first imported is theirs.
            now = {
                k: v for k, v in now.items() if k in before[name] or "lightning" in k or "ray" in k
            }
        assert now == before[name], name


def test_a_local_run_and_the_drop_ins_need_no_posix_and_leave_no_trace(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE, tmp_path], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_starting_ray_and_streaming_leave_no_trace_but_rays_own(numbered):
    import ray.data

    # Ray sets these in every driver.
    rays_own = {"PYTHONBREAKPOINT", "RAY_AUTH_MODE", "RAY_CLIENT_MODE"}
    before = global_state()
    try:
        with raygraph.Pipeline(numbered).prepare(["val", "test"]) as pipeline:
            assert len(list(zip(*map(pipeline.loader, ("val", "test")), strict=True))) == 1
        now = global_state()
    finally:
        ray.shutdown()
    assert {k for k, _ in now["environment"].items() ^ before["environment"].items()} <= rays_own
    assert now["loggers"]["ray.data"] == before["loggers"]["ray.data"]
    assert now["collector"][:2] == before["collector"][:2]
    assert now["collector"][2] <= before["collector"][2]  # Frozen objects can still be freed.


def test_the_logger_chooses_what_is_said_and_where(numbered, capsys, caplog, monkeypatch):
    logger = logging.getLogger("raygraph")
    with caplog.at_level(logging.WARNING, "raygraph"):
        raygraph.Pipeline(numbered).plan(["val"], runtime="local")
    monkeypatch.setattr(logger, "handlers", [logging.NullHandler()])
    raygraph.Pipeline(numbered).plan(["test"], runtime="local")
    assert capsys.readouterr().err == ""
    assert [message.partition(":")[0] for message in caplog.messages] == ["Plan for test"]


def test_a_trainer_leaves_an_apple_gpu_alone(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(pl.accelerators.MPSAccelerator, "is_available", lambda: True)
    assert raygraph.lightning_trainer(logger=False).strategy.root_device.type == "cpu"
