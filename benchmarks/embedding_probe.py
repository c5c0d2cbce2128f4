"""The median time from one step of `raygraph train` to the next, on a graph without features."""

import json
import statistics
import sys
import time
from itertools import pairwise

from raygraph import Graph
from raygraph.api.setup import Setup
from raygraph.learners.network.loop import TrainingLoop
from raygraph.runtime.settings import Placement
from raygraph.runtime.workers import Workers

steps = []
TrainingLoop.on_train_batch_start = lambda module, batch, _: steps.append(
    (module.current_epoch, time.perf_counter(), batch.num_nodes)
)
store = Graph.open(sys.argv[1])._store
setup = Setup.of(store, {"model": "sage", "epochs": 5}, 1)
with setup.task.prepare(store, Workers.here(), Placement(device="cpu")) as prepared:
    setup.learner.fit(prepared, Workers.here(), lambda _: None, None)
seconds = [b[1] - a[1] for a, b in pairwise(steps) if 0 < a[0] == b[0]]
nodes = statistics.mean(step[2] for step in steps)
print(json.dumps({"seconds": statistics.median(seconds), "nodes": nodes}))
