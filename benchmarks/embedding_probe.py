"""The median time from one step of `raygraph train` to the next, on a graph without features."""

import json
import statistics
import sys
import time
from itertools import pairwise

from raygraph import Graph
from raygraph.runtime.local import LocalRuntime
from raygraph.training.module import StockModule
from raygraph.training.setup import Setup
from raygraph.workloads import Placement, prepared

steps = []
StockModule.on_train_batch_start = lambda module, batch, _: steps.append(
    (module.current_epoch, time.perf_counter(), batch.num_nodes)
)
store = Graph.open(sys.argv[1])._store
setup = Setup.of(store, {"epochs": 5}, 1)
with prepared(store, setup, LocalRuntime(), Placement(device="cpu")) as workload:
    workload.job(setup)(lambda _: None, False)
seconds = [b[1] - a[1] for a, b in pairwise(steps) if 0 < a[0] == b[0]]
nodes = statistics.mean(step[2] for step in steps)
print(json.dumps({"seconds": statistics.median(seconds), "nodes": nodes}))
