"""Runs with random weights, and the plain forward pass that inference has to equal."""

import io
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import torch
from torch_geometric.data import HeteroData

from raygraph import Run
from raygraph.api.setup import Setup
from raygraph.learners.network.fitted import untrained_model
from raygraph.store.run import write_run


def untrained(graph, folder, **flags):
    """No weight is 0 or 1, so that each one shows in the outputs."""
    setup = Setup.of(graph._store, {"model": "sage"} | flags, 1)
    model = replace(setup.learner.model, dropout=0.5)
    setup = replace(setup, learner=replace(setup.learner, model=model))
    torch.manual_seed(0)
    state = untrained_model(model, setup.task).state_dict()
    for name, values in state.items():
        values.add_(torch.randn_like(values), alpha=0.2)
        if name.endswith("scale"):
            values.mul_(0.02)
    weights = io.BytesIO()
    torch.save(state, weights)
    folder.mkdir()
    write_run(folder, setup.record(graph._store, None, 1), weights.getvalue(), {"epochs": [{}]})
    return Run.open(folder)


@torch.no_grad()
def plain_forward(run, data):
    """PyG's own layers on the whole graph: the probabilities, and the last layer's input."""
    model, is_typed = run.model(), isinstance(data, HeteroData)
    stores = dict(data.node_items()) if is_typed else {"node": data}
    edges = data.edge_index_dict if is_typed else {("node", "to", "node"): data.edge_index}
    x = {}
    for given, layer in zip(model.signature.inputs, model.inputs, strict=True):
        count = stores[given.name].num_nodes
        into = [index[1] for key, index in edges.items() if key[2] == given.name]
        degree = torch.bincount(torch.cat([torch.zeros(0).long(), *into]), minlength=count)
        nodes = {"x": stores[given.name].get("x"), "n_id": torch.arange(count), "in_degree": degree}
        x[given.name] = layer(SimpleNamespace(**nodes), count)
    if not is_typed:
        hidden = x["node"]
        for depth, activation in enumerate(model.activations):
            summed = model.convs[depth](hidden, data.edge_index) + skip_of(model, depth, hidden)
            hidden = activation(summed)
        return model.convs[-1](hidden, data.edge_index).softmax(1), hidden
    for layer in model.offered_layers():
        hidden = x
        x = {name: own(hidden[name]) for name, own in layer.own.items()}
        for key, conv in layer.convs.items():
            x[key[2]] += conv((hidden[key[0]], hidden[key[2]]), edges[key])
        x = {name: after(x[name]) for name, after in layer.after.items()}
    return x[model.signature.node_type].softmax(1), hidden[model.signature.node_type]


def skip_of(model, depth, x):
    return model.skips[str(depth)](x) if str(depth) in model.skips else 0


def matrix(column):
    return torch.tensor(np.stack(column.to_numpy(zero_copy_only=False)))


def assert_same(found, expected):
    assert found.schema == expected.schema
    assert found["id"].equals(expected["id"])
    torch.testing.assert_close(
        matrix(found["probabilities"]), matrix(expected["probabilities"]), rtol=1e-4, atol=1e-5
    )
