"""The median time from one step of `raygraph train` to the next, on a graph without features."""

import json
import statistics
import sys
import time
from itertools import pairwise

from raygraph import Graph
from raygraph.fitting import _job, _prepared
from raygraph.run import _pipeline
from raygraph.runtime.local import LocalRuntime
from raygraph.training.module import StockModule
from raygraph.training.setup import Setup

steps = []
StockModule.on_train_batch_start = lambda module, batch, _: steps.append(
    (module.current_epoch, time.perf_counter(), batch.num_nodes)
)
store = Graph.open(sys.argv[1])._store
setup = Setup.of(store, {"epochs": 5}, 1)
with _prepared(_pipeline(store, setup), LocalRuntime(), "cpu", False) as pipeline:
    _job(setup, pipeline, None, 0)(lambda _: None, False)
seconds = [b[1] - a[1] for a, b in pairwise(steps) if 0 < a[0] == b[0]]
nodes = statistics.mean(step[2] for step in steps)
print(json.dumps({"seconds": statistics.median(seconds), "nodes": nodes}))
