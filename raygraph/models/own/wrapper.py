"""A user's model behind the stock models' inputs and head."""

import copy
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from raygraph.errors import InputError
from raygraph.models.base import Layer, Model
from raygraph.models.heads import Head
from raygraph.models.own.factory import users_code
from raygraph.models.own.layers import checked_layers, small_graph
from raygraph.models.own.settings import OwnSettings
from raygraph.models.settings import StockSettings
from raygraph.models.signature import Signature

_FEWER_NODES = 17


class OwnModel(Model):
    """`net` is the user's module. It is tried on a small graph as it is built."""

    def __init__(self, settings: OwnSettings, signature: Signature, head: Head) -> None:
        super().__init__(signature, head, StockSettings.hidden)
        self._name = settings.kind
        self._widths: dict[str, Any] = {
            given.name: layer.width
            for given, layer in zip(signature.inputs, self.inputs, strict=True)
        }
        self._edge_types = [(src, name, dst) for src, name, dst in signature.edge_types or ()]
        self.net = self._built(settings)
        self._try()
        if not any(weight.requires_grad for weight in self.net.parameters()):
            raise InputError(f"The model {self._name} has no weights to train.")

    def embed(self, batch: Any) -> tuple[Tensor, Tensor]:
        batch = self.with_context(copy.copy(batch))
        # Copies, as batches are kept between epochs and the model may write to its input.
        x = {
            given.name: layer(nodes, nodes.num_nodes).clone()
            for given, layer in zip(self.signature.inputs, self.inputs, strict=True)
            for nodes in [self.nodes_of(batch, given.name)]
        }
        edges = {key: batch[key].edge_index.clone() for key in self._edge_types}
        out = self._outputs(x, edges if self._is_typed else batch.edge_index.clone())
        return touching_all(out, self)[: batch.batch_size], out[: batch.batch_size, :0]

    def offered_layers(self) -> list[Layer] | None:
        return self._layers

    def check_embeddings(self, *, is_exact: bool) -> None:
        if not (is_exact and self._layers):
            raise InputError(
                "With your own model, --embeddings needs exact inference by its layers."
            )

    @cached_property
    def _layers(self) -> list[Layer] | None:
        if self._is_typed:
            return None
        with users_code(f"The layers of the model {self._name} failed"):
            return checked_layers(self.net, self._widths[self.signature.node_type])

    @property
    def _is_typed(self) -> bool:
        return self.signature.edge_types is not None

    @torch.no_grad()
    def _try(self) -> None:
        """This also gives lazy layers their sizes."""
        for layer in self.net.modules():
            if getattr(layer, "cached", None) is True:  # PyG's would keep the first batch's edges.
                layer.cached = False  # type: ignore[assignment]
        self.net.eval()
        self._outputs(*small_graph(self._widths, self._edge_types))
        try:
            self._outputs(*small_graph(self._widths, self._edge_types, num_nodes=_FEWER_NODES))
        except InputError as error:
            raise InputError(
                "The model works on one graph and not on a second, as if it had cached something "
                f"of the first. Each batch is another graph, so remove that cache. {error}"
            ) from error
        self.net.train()

    def _built(self, settings: OwnSettings) -> nn.Module:
        sizes = {
            "in_channels": self._widths
            if self._is_typed
            else self._widths[self.signature.node_type],
            "out_channels": self.signature.num_outputs,
        }
        if self._is_typed:
            sizes["metadata"] = list(self._widths), self._edge_types
        build, arguments = settings.require_factory().load(), sizes | settings.args
        call = ", ".join(f"{name}={value!r:.60}" for name, value in arguments.items())
        with users_code(f"Cannot build the model {self._name}({call})"):
            net = build(**arguments)
        if not isinstance(net, nn.Module):
            raise InputError(f"{self._name} gave a {type(net).__name__}, not a torch.nn.Module.")
        return net

    def _outputs(self, x: dict[str, Tensor], edges: Any) -> Tensor:
        name = self.signature.node_type
        call = "model(x_dict, edge_index_dict)" if self._is_typed else "model(x, edge_index)"
        wanted = [len(x[name]), self.signature.num_outputs]
        with users_code(f"The model {self._name} failed in {call}"):
            out = self.net(x if self._is_typed else x[name], edges)
        if self._is_typed and isinstance(out, dict):
            out = out.get(name)
        if isinstance(out, Tensor) and out.ndim == 1:
            out = out.unsqueeze(1)
        if not isinstance(out, Tensor) or list(out.shape) != wanted:
            found = f"shape {list(out.shape)}" if isinstance(out, Tensor) else type(out).__name__
            whose = f' of type "{name}"' if self._is_typed else ""
            raise InputError(
                f"The model {self._name} must give out_channels values for each node{whose}, here "
                f"shape {wanted}, and gave {found}."
            )
        return out


def touching_all(out: Tensor, model: nn.Module) -> Tensor:
    """DDP needs a gradient for each weight, also for one that is not used."""
    if not model.training:
        return out
    weights = [each.flatten()[:1] for each in model.parameters() if each.requires_grad]
    return out + 0 * torch.cat(weights).sum()
