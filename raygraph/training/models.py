"""The stock models."""

import copy
from itertools import count, pairwise
from typing import Any

from torch import Tensor, nn
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

from raygraph.store.schema import PLAIN_EDGES, PLAIN_NODES
from raygraph.streaming.contents import edge_field
from raygraph.training.attributed import Attributed
from raygraph.training.edge_inputs import EdgeKey
from raygraph.training.inputs import Features
from raygraph.training.layers import ReluDropout, combine, convolve, gather
from raygraph.training.model import Layer, Model
from raygraph.training.problem import Problem
from raygraph.training.settings import ATTENTION_HEADS, ModelSettings
from raygraph.training.sparse import lay_out, sparse_convolve


class StockModel(Model):
    @property
    def is_quicker_sparse(self) -> bool:
        """These would make a row of features for each edge. GraphSAGE has a form for the CPU."""
        return any(isinstance(each, GCNConv | GATConv | Attributed) for each in self.modules())

    def with_sparse_edges(self, batch: Any) -> Any:
        """The batch with `sparse`, each convolution's `SparseEdges`, in place of its edges."""
        batch.sparse = self._laid_out(batch)
        for edges in batch.edge_stores:
            del edges.edge_index, edges.e_id
        return batch

    def _laid_out(self, batch: Any) -> list[Any]:
        raise NotImplementedError

    def _lay_out(self, conv: nn.Module, batch: Any, key: EdgeKey, senders: int, rows: int) -> Any:
        edges = batch if self.problem.edge_types is None else batch[key]
        edge_index = edges.edge_index.as_subclass(Tensor).cpu()
        if not isinstance(conv, Attributed):
            return lay_out(conv, edge_index, senders, rows)
        columns = {}
        for name in self.problem.edge_columns:  # Nodes may have an attribute of the same name.
            field = edge_field(name, self.problem.shared_names or ())
            columns[name] = edges[field].cpu().numpy() if field in edges else None
        values = self.edge_inputs.of(key, columns, edge_index.shape[1])
        return conv.lay_out(edge_index, values, senders, rows)

    def _ready(self, batch: Any) -> Any:
        """An `Attributed` convolution has only the sparse form."""
        if "sparse" in batch or not self.problem.edge_columns:
            return batch
        return self.with_sparse_edges(copy.copy(batch)).to(next(self.parameters()).device)

    def _reading(self, conv: nn.Module, key: EdgeKey) -> nn.Module:
        if not self.problem.edge_columns:
            return conv
        return Attributed(conv, self.edge_inputs.count_kinds(key))


class PlainModel(StockModel):
    def __init__(self, settings: ModelSettings, problem: Problem) -> None:
        super().__init__(problem, settings.hidden)
        self._kind, first = settings.kind, int(self.inputs[0].width)  # type: ignore[arg-type]
        widths = [first, *[settings.hidden] * (settings.layers - 1), problem.num_outputs]
        self.convs = nn.ModuleList(
            self._reading(self._conv(*pair, last=depth == settings.layers), PLAIN_EDGES)
            for depth, pair in enumerate(pairwise(widths), start=1)
        )
        self.activations = nn.ModuleList(_activation(settings) for _ in widths[1:-1])
        self.skips = nn.ModuleDict()  # by depth, as a string
        for depth in range(settings.layers - 1 if settings.residual else 0):
            if depth:
                self.skips[str(depth)] = nn.Identity()
            elif self._kind == "gcn":  # The others' first layers have such a term.
                self.skips[str(depth)] = nn.Linear(first, settings.hidden, bias=False)

    def offered_layers(self) -> list[Layer]:
        afters = [*self.activations, nn.Identity()]
        return [
            Layer(
                {PLAIN_NODES: self.skips[str(depth)]} if str(depth) in self.skips else {},
                {PLAIN_EDGES: conv},
                {PLAIN_NODES: afters[depth]},
            )
            for depth, conv in enumerate(self.convs)
        ]

    def precompute(self, batch: Any) -> Any:
        """GraphSAGE's first aggregation of the features takes their place."""
        layers = len(self.convs)
        if isinstance(self.inputs[0], Features) and layers > 1:
            x = self._inputs_of(batch)
            gathered = gather(self.convs[0], x, within(batch, layers - 1), batch.edge_index)
            if gathered is not None:
                batch.gathered = gathered
                del batch.x
        return batch

    def embed(self, batch: Any) -> tuple[Tensor, Tensor]:
        batch = self._ready(batch)
        x = self._first_layer(batch) if len(self.convs) > 1 else self._inputs_of(batch)
        for depth in range(1, len(self.convs) - 1):
            x = self.activations[depth](self._convolve(depth, x, batch))
        out = self._convolve(len(self.convs) - 1, x, batch)
        return out[: batch.batch_size], x[: batch.batch_size]

    def _laid_out(self, batch: Any) -> list[Any]:
        are_alike = self._rows(batch, 0) == self._rows(batch, len(self.convs))
        convs = self.convs[:1] if are_alike else self.convs
        return [
            self._lay_out(
                conv, batch, PLAIN_EDGES, self._rows(batch, depth), self._rows(batch, depth + 1)
            )
            for depth, conv in enumerate(convs)
        ]

    def _rows(self, batch: Any, depth: int) -> int:
        """GCN's normalisation needs every node's degree, so it skips no row."""
        return batch.num_nodes if self._kind == "gcn" else within(batch, len(self.convs) - depth)

    def _inputs_of(self, batch: Any) -> Tensor:
        return self.inputs[0](batch, self._rows(batch, 0))

    def _first_layer(self, batch: Any) -> Tensor:
        if "gathered" in batch:
            x = combine(self.convs[0], batch.gathered, within(batch, len(self.convs) - 1))
        else:
            x = self._convolve(0, self._inputs_of(batch), batch)
        return self.activations[0](x)

    def _convolve(self, depth: int, x: Tensor, batch: Any) -> Tensor:
        conv, receivers = self.convs[depth], x[: self._rows(batch, depth + 1)]
        if "sparse" in batch:  # Layers that skip no row share their edges.
            out = _sparse(conv, x, receivers, batch.sparse[depth % len(batch.sparse)])
        elif self._kind == "gcn":
            out = conv(x, batch.edge_index)
        else:
            out = convolve(conv, x, receivers, batch.edge_index)
        return self.skips[str(depth)](receivers) + out if str(depth) in self.skips else out

    def _conv(self, width_in: int, width_out: int, *, last: bool) -> nn.Module:
        if self._kind == "gat":
            heads = 1 if last else ATTENTION_HEADS
            return GATConv(width_in, width_out // heads, heads=heads, residual=True)
        return (GCNConv if self._kind == "gcn" else SAGEConv)(width_in, width_out)


class TypedModel(StockModel):
    """Each layer adds a map of a node's own vector to one convolution for each edge type into it.

    A layer has only the types that can still reach an output, since DDP refuses unused weights.
    """

    def __init__(self, settings: ModelSettings, problem: Problem) -> None:
        super().__init__(problem, settings.hidden)
        edge_types = [(src, name, dst) for src, name, dst in problem.edge_types or ()]
        self._types = needed = problem.types_at(settings.layers)
        self._edges = [[key for key in edge_types if key[2] in types] for types in needed[1:]]
        widths: dict[str, Any] = {}
        for given, layer in zip(problem.inputs, self.inputs, strict=True):
            widths[given.name] = layer.width
            if given.name not in needed[0]:
                layer.requires_grad_(False)
        self.layers = nn.ModuleList()
        for depth, (types, keys) in enumerate(zip(needed[1:], self._edges, strict=True), start=1):
            last = depth == settings.layers
            width = problem.num_outputs if last else settings.hidden
            parts: dict[str, list[nn.Module]] = {
                "own": [nn.Linear(widths[name], width) for name in types],
                "convs": [
                    self._reading(_typed_conv(settings, widths[k[0]], widths[k[2]], width, last), k)
                    for k in keys
                ],
                "after": [nn.Identity() if last else _activation(settings) for _ in types],
            }
            self.layers.append(nn.ModuleDict({k: nn.ModuleList(v) for k, v in parts.items()}))
            widths = dict.fromkeys(types, width)

    def offered_layers(self) -> list[Layer]:
        layers: Any = self.layers
        return [
            Layer(
                dict(zip(types, layer.own, strict=True)),
                dict(zip(keys, layer.convs, strict=True)),
                dict(zip(types, layer.after, strict=True)),
            )
            for layer, types, keys in zip(layers, self._types[1:], self._edges, strict=True)
        ]

    def embed(self, batch: Any) -> tuple[Tensor, Tensor]:
        layers: Any = self.layers
        batch = self._ready(batch)
        x = hidden = {
            given.name: layer(batch[given.name], within(batch[given.name], len(layers)))
            for given, layer in zip(self.problem.inputs, self.inputs, strict=True)
            if given.name in self._types[0]
        }
        for depth, layer in enumerate(layers):
            types, hidden = self._types[depth + 1], x
            own = {name: x[name][: within(batch[name], len(layers) - 1 - depth)] for name in types}
            sums = {name: linear(own[name]) for name, linear in zip(types, layer.own, strict=True)}
            for place, (key, conv) in enumerate(zip(self._edges[depth], layer.convs, strict=True)):
                ends = x[key[0]], own[key[2]]
                if "sparse" in batch:
                    term = _sparse(conv, *ends, batch.sparse[depth][place])
                else:
                    term = convolve(conv, *ends, batch[key].edge_index)
                sums[key[2]] = sums[key[2]] + term
            x = {name: after(sums[name]) for name, after in zip(types, layer.after, strict=True)}
        return x[self.problem.node_type], hidden[self.problem.node_type][: batch.batch_size]

    def _laid_out(self, batch: Any) -> list[Any]:
        return [
            [
                self._lay_out(
                    conv,
                    batch,
                    key,
                    within(batch[key[0]], left),
                    within(batch[key[2]], left - 1),
                )
                for key, conv in layer.convs.items()
            ]
            for left, layer in zip(count(len(self.layers), -1), self.offered_layers())
        ]


def _sparse(conv: nn.Module, senders: Tensor, receivers: Tensor, edges: Any) -> Tensor:
    if isinstance(conv, Attributed):
        return conv(senders, receivers, edges)
    return sparse_convolve(conv, senders, receivers, edges)


def _activation(settings: ModelSettings) -> nn.Module:
    norm = nn.LayerNorm(settings.hidden) if settings.layer_norm else nn.Identity()
    return nn.Sequential(norm, ReluDropout(settings.dropout))


def _typed_conv(settings: ModelSettings, src: int, dst: int, width: int, last: bool) -> nn.Module:
    if settings.kind != "gat":  # Between two types, GCN's mean is GraphSAGE's, as in R-GCN.
        return SAGEConv((src, dst), width, root_weight=False, bias=False)
    heads = 1 if last else ATTENTION_HEADS
    return GATConv((src, dst), width // heads, heads=heads, add_self_loops=False, bias=False)


def within(nodes: Any, hops: int) -> int:
    """How many of the first nodes can reach an output in so many layers. Only those matter."""
    return int(nodes.hop_ends[min(hops, len(nodes.hop_ends) - 1)])
