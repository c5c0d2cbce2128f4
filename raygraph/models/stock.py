"""GraphSAGE, GCN and GAT, on graphs with one or several types of node and edge."""

import copy
from itertools import pairwise
from typing import Any

from torch import Tensor, nn
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

from raygraph.models.attributed import Attributed
from raygraph.models.base import Layer, Model, within
from raygraph.models.cpu_layers import ReluDropout, combine, convolve, gather
from raygraph.models.heads import Head
from raygraph.models.readout import Readout
from raygraph.models.settings import ATTENTION_HEADS, StockSettings
from raygraph.models.signature import Signature
from raygraph.models.sparse import mean_edges, sparse_sage
from raygraph.store.schema import PLAIN_EDGES, PLAIN_NODES, EdgeKey
from raygraph.streaming.contents import edge_field


class StockModel(Model):
    """A layer computes only the types and the rows that can still reach an output.

    Stored weights go by the names and the order of the modules that the two builders register.
    """

    def __init__(self, settings: StockSettings, signature: Signature, head: Head) -> None:
        super().__init__(signature, head, settings.hidden)
        self._types = signature.types_at(settings.layers)
        self._is_typed = signature.edge_types is not None
        # GCN's normalisation needs every node's degree, so it skips no row.
        self._skips_rows = self._is_typed or settings.kind != "gcn"
        widths: dict[str, Any] = {}
        for given, layer in zip(signature.inputs, self.inputs, strict=True):
            widths[given.name] = layer.width
            if given.name not in self._types[0]:  # DDP refuses weights that no step uses.
                layer.requires_grad_(False)
        self._layers = (self._typed if self._is_typed else self._plain)(settings, widths)
        # Not registered: for a plain convolution, the general form has no weights of its own.
        self._general = {
            conv: conv if isinstance(conv, Attributed) else Attributed(conv, num_kinds=0)
            for layer in self._layers
            for conv in layer.convs.values()
            if not isinstance(conv, SAGEConv | Readout)
        }

    @property
    def is_quicker_sparse(self) -> bool:
        """PyG's GCN and GAT make a row of features for each edge. GraphSAGE has a CPU form."""
        return bool(self._general)

    def offered_layers(self) -> list[Layer]:
        return self._layers

    def precompute(self, batch: Any) -> Any:
        """GraphSAGE's first aggregation of the features takes their place."""
        batch, is_fixed = self.with_context(batch), self.signature.inputs[0].kind == "features"
        if is_fixed and not self._is_typed and self._layers[1:]:
            conv, x = self._layers[0].convs[PLAIN_EDGES], self._inputs_of(batch)[PLAIN_NODES]
            gathered = gather(conv, x, self._rows(batch, PLAIN_NODES, 1), batch.edge_index)
            if gathered is not None:
                batch.gathered = gathered
                del batch.x
        return batch

    def embed(self, batch: Any) -> tuple[Tensor, Tensor]:
        if self.signature.readings is not None:
            batch = self.with_context(copy.copy(batch))
        if "sparse" not in batch and self.signature.edge_columns:  # These have no other form.
            batch = self.with_sparse_edges(copy.copy(batch)).to(next(self.parameters()).device)
        if start := int("gathered" in batch):
            first, rows = self._layers[0], self._rows(batch, PLAIN_NODES, 1)
            total = combine(first.convs[PLAIN_EDGES], batch.gathered, rows)
            x = {PLAIN_NODES: first.after[PLAIN_NODES](total)}
        else:
            x = self._inputs_of(batch)
        for depth in range(start, len(self._layers)):
            hidden, x = x, self._layer(depth, x, batch)
        name = self.signature.node_type
        return x[name][: batch.batch_size], hidden[name][: batch.batch_size]

    def _inputs_of(self, batch: Any) -> dict[str, Tensor]:
        return {
            given.name: layer(self.nodes_of(batch, given.name), self._rows(batch, given.name, 0))
            for given, layer in zip(self.signature.inputs, self.inputs, strict=True)
            if given.name in self._types[0]
        }

    def _layer(self, depth: int, x: dict[str, Tensor], batch: Any) -> dict[str, Tensor]:
        layer = self._layers[depth]
        receivers = {name: x[name][: self._rows(batch, name, depth + 1)] for name in layer.after}
        totals = {name: module(receivers[name]) for name, module in layer.own.items()}
        for place, (key, conv) in enumerate(layer.convs.items()):
            ends = x[key[0]], receivers[key[2]]
            edges = batch.sparse[depth % len(batch.sparse)][place] if "sparse" in batch else None
            if isinstance(conv, Readout):
                term = conv(ends[0], edges or self._lay_out(conv, batch, key, depth))
            elif edges is not None:
                general = self._general.get(conv)
                term = general(*ends, edges) if general else sparse_sage(conv, *ends, edges)
            elif isinstance(conv, GCNConv):
                term = conv(ends[0], batch.edge_index)
            else:
                term = convolve(conv, *ends, self._edges_of(batch, key).edge_index)
            totals[key[2]] = totals[key[2]] + term if key[2] in totals else term
        return {name: after(totals[name]) for name, after in layer.after.items()}

    def _rows(self, batch: Any, name: str, depth: int) -> int:
        """How many nodes of that type have a value after so many layers."""
        nodes = self.nodes_of(batch, name)
        return within(nodes, len(self._layers) - depth) if self._skips_rows else nodes.num_nodes

    def _edges_of(self, batch: Any, key: EdgeKey) -> Any:
        return batch[key] if self._is_typed else batch

    def _sparse_edges(self, batch: Any) -> list[Any]:
        layers = self._layers
        if not self._is_typed:  # Layers that skip no row share their edges.
            first, last = (self._rows(batch, PLAIN_NODES, depth) for depth in (0, len(layers)))
            layers = layers[:1] if first == last else layers
        return [
            [self._lay_out(conv, batch, key, depth) for key, conv in layer.convs.items()]
            for depth, layer in enumerate(layers)
        ]

    def _lay_out(self, conv: nn.Module, batch: Any, key: EdgeKey, depth: int) -> Any:
        edges = self._edges_of(batch, key)
        edge_index = edges.edge_index.as_subclass(Tensor).cpu()
        sizes = self._rows(batch, key[0], depth), self._rows(batch, key[2], depth + 1)
        if conv not in self._general:
            return mean_edges(edge_index, *sizes)
        columns = {}
        for name in self.signature.edge_columns:  # Nodes may have an attribute of the same name.
            field = edge_field(name, self.signature.shared_names or ())
            columns[name] = edges[field].cpu().numpy() if field in edges else None
        values = self.edge_inputs.of(key, columns, edge_index.shape[1])
        return self._general[conv].lay_out(edge_index, values, *sizes)

    def _plain(self, settings: StockSettings, widths: dict[str, int]) -> list[Layer]:
        """PyG's own models, layer for layer."""
        first, hidden = widths[PLAIN_NODES], settings.hidden
        sizes = [first, *[hidden] * (settings.layers - 1), self.signature.num_outputs]
        self.convs = nn.ModuleList(
            self._reading(_plain_conv(settings, *pair, depth == settings.layers), PLAIN_EDGES)
            for depth, pair in enumerate(pairwise(sizes), start=1)
        )
        self.activations = nn.ModuleList(_activation(settings) for _ in sizes[1:-1])
        self.skips = nn.ModuleDict()  # by depth, as a string
        for depth in range(settings.layers - 1 if settings.residual else 0):
            if depth:
                self.skips[str(depth)] = nn.Identity()
            elif settings.kind == "gcn":  # The others' first layers have such a term.
                self.skips[str(depth)] = nn.Linear(first, hidden, bias=False)
        afters = [*self.activations, nn.Identity()]
        return [
            Layer(
                {PLAIN_NODES: self.skips[str(depth)]} if str(depth) in self.skips else {},
                {PLAIN_EDGES: conv},
                {PLAIN_NODES: afters[depth]},
            )
            for depth, conv in enumerate(self.convs)
        ]

    def _typed(self, settings: StockSettings, widths: dict[str, int]) -> list[Layer]:
        """Each adds a linear map of a node's own vector to a convolution for each edge type."""
        self.layers, layers = nn.ModuleList(), []
        edge_types = self.signature.edge_keys if self.signature.edge_types else []
        for depth, types in enumerate(self._types[1:], start=1):
            is_last = depth == settings.layers
            width = self.signature.num_outputs if is_last else settings.hidden
            layer = Layer({name: nn.Linear(widths[name], width) for name in types}, {}, {})
            for key in (key for key in edge_types if key[2] in types):
                if (size := self.signature.graph_size) and key[2] == self.signature.node_type:
                    layer.convs[key] = Readout(widths[key[0]], width, size)
                    continue
                conv = _typed_conv(settings, (widths[key[0]], widths[key[2]]), width, is_last)
                layer.convs[key] = self._reading(conv, key)
            for name in types:
                layer.after[name] = nn.Identity() if is_last else _activation(settings)
            parts = {name: nn.ModuleList(part.values()) for name, part in layer._asdict().items()}
            self.layers.append(nn.ModuleDict(parts))
            layers.append(layer)
            widths = dict.fromkeys(types, width)
        return layers

    def _reading(self, conv: nn.Module, key: EdgeKey) -> nn.Module:
        if not self.signature.edge_columns:
            return conv
        return Attributed(conv, self.edge_inputs.count_kinds(key))


def _activation(settings: StockSettings) -> nn.Module:
    norm = nn.LayerNorm(settings.hidden) if settings.layer_norm else nn.Identity()
    return nn.Sequential(norm, ReluDropout(settings.dropout))


def _plain_conv(settings: StockSettings, width_in: int, width: int, is_last: bool) -> nn.Module:
    if settings.kind != "gat":
        return (GCNConv if settings.kind == "gcn" else SAGEConv)(width_in, width)
    heads = 1 if is_last else ATTENTION_HEADS
    return GATConv(width_in, width // heads, heads=heads, residual=True)


def _typed_conv(
    settings: StockSettings, widths_in: tuple[int, int], width: int, is_last: bool
) -> nn.Module:
    if settings.kind != "gat":  # Between two types, GCN's mean is GraphSAGE's, as in R-GCN.
        return SAGEConv(widths_in, width, root_weight=False, bias=False)
    heads = 1 if is_last else ATTENTION_HEADS
    return GATConv(widths_in, width // heads, heads=heads, add_self_loops=False, bias=False)
