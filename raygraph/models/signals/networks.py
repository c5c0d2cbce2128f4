"""The networks for recordings. `tasks/recordings` makes their batches."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from raygraph.errors import InputError
from raygraph.models.base import Model
from raygraph.models.choice import ModelSettings
from raygraph.models.heads import Head, Regression
from raygraph.models.own.factory import users_code
from raygraph.models.own.settings import OwnSettings
from raygraph.models.own.wrapper import OwnModel, touching_all
from raygraph.models.settings import StockSettings
from raygraph.models.signal_reading import SignalReading
from raygraph.models.signature import NodeInput, Signature
from raygraph.models.sparse import sums
from raygraph.store.schema import PLAIN_NODES
from raygraph.store.signal import WINDOW

_SENSOR_WIDTH, _RANK = 16, 8
_SHARPNESS = 3  # Each sensor's vectors get few steps, so a step has to move its edges far.
_FEWEST_PERIODS = 8  # With fewer, a network learns the earlier ones' values by heart.
_KERNEL, _DILATIONS = 5, 5


class SignalModel(Model):
    def __init__(self, settings: ModelSettings, signature: Signature, head: Head) -> None:
        super().__init__(signature, head, 0)
        reading = signature.signal
        assert reading is not None
        sizes = reading.width, signature.num_outputs
        self.encoder: nn.Module
        if isinstance(settings, OwnSettings):
            given = NodeInput(name=PLAIN_NODES, kind="features", size=sizes[0], columns=[])
            plain = Signature(
                inputs=[given], edge_types=None, node_type=PLAIN_NODES, num_outputs=sizes[1]
            )
            own = _OwnForecaster if reading.horizon else _OwnDecoder
            self.encoder = own(settings, plain, Regression(1))
        elif reading.horizon:
            self.encoder = _Forecaster(settings, reading)
        else:
            self.encoder = _Decoder(settings, *sizes)

    @property
    def net(self) -> nn.Module:
        return self.encoder.net if isinstance(self.encoder, OwnModel) else self.encoder

    def embed(self, batch: Any) -> tuple[Tensor, Tensor]:
        if not batch.batch_size:
            nothing = batch.x.new_zeros(0, self.signature.num_outputs)
            return touching_all(nothing, self), nothing
        out = self.encoder(batch)
        return out, out[:, :0]


class _Forecaster(nn.Module):
    """Each layer takes a mean of the neighbours, with a learned weight for each edge.

    That weight is a product of its two ends' vectors, so it can tell upstream from downstream.
    """

    def __init__(self, settings: StockSettings, reading: SignalReading) -> None:
        super().__init__()
        width, layers, sensors = settings.hidden, settings.layers, reading.sensors
        self.is_read = nn.Parameter(torch.ones(width_in := reading.width), requires_grad=False)
        for place, period in enumerate(reading.periods):
            if reading.training_steps < _FEWEST_PERIODS * period:
                first, after = (reading.seasonal(2 * each).start - 1 for each in (place, place + 1))
                self.is_read[first:after] = 0
        self.sensors = nn.Parameter(0.1 * torch.randn(sensors, _SENSOR_WIDTH))
        self.ends = nn.Parameter(0.3 * torch.randn(layers, 2, sensors, _RANK))
        self.first, self.of_sensors = nn.Linear(width_in, width), nn.Linear(_SENSOR_WIDTH, width)
        self.layers = nn.ModuleList(
            nn.Sequential(
                nn.Linear(2 * width, width),
                nn.GELU(),
                nn.Dropout(settings.dropout),
                nn.Linear(width, width),
            )
            for _ in range(layers)
        )
        self.last = nn.Linear(width, reading.horizon)

    def forward(self, batch: Any) -> Tensor:
        """`batch.x` is `[sensors, origins, columns]`."""
        edges, ids = batch.incoming, batch.sensors
        x = gelu(
            self.first(batch.x * self.is_read)
            + self.of_sensors(self.sensors.index_select(0, ids))[:, None]
        )
        src, dst = ids[edges.src], ids[edges.dst]
        for layer, (sending, receiving) in zip(self.layers, self.ends, strict=True):
            scores = (sending.index_select(0, src) * receiving.index_select(0, dst)).sum(1)
            weights = (_SHARPNESS * scores).clamp(-20, 20).exp()
            totals = weights.new_zeros(len(x)).index_add(0, edges.dst, weights)
            means = sums(x.flatten(1), edges, weights / totals.index_select(0, edges.dst))
            x = x + layer(torch.cat([x, means.view(x.shape)], 2))
        return self.last(x.flatten(0, 1)[: batch.batch_size])


class _Decoder(nn.Module):
    """Dilated convolutions in time, with residuals (Bai, Kolter and Koltun 2018)."""

    def __init__(self, settings: StockSettings, width_in: int, width_out: int) -> None:
        super().__init__()
        width = settings.hidden
        self.first = nn.Sequential(nn.Dropout(settings.dropout), nn.Conv1d(width_in, width, 1))
        self.layers = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(width, width, _KERNEL, padding="same", dilation=2 ** (k % _DILATIONS)),
                nn.GELU(),
                nn.Dropout(settings.dropout),
            )
            for k in range(settings.layers)
        )
        self.last = nn.Linear(width, width_out)

    def forward(self, batch: Any) -> Tensor:
        """`batch.x` is `[windows, steps, columns]`."""
        x = self.first(batch.x.transpose(1, 2))
        for layer in self.layers:
            x = x + layer(x)
        return self.last(x.transpose(1, 2)).flatten(0, 1).index_select(0, batch.places)


class _OwnForecaster(OwnModel):
    """The user's model gets one copy of the graph for each origin."""

    def embed(self, batch: Any) -> tuple[Tensor, Tensor]:
        x, count, edges = batch.x.flatten(0, 1), batch.x.size(1), batch.incoming
        ends = torch.stack([edges.src, edges.dst])[:, None] * count
        edge_index = (ends + torch.arange(count, device=x.device)[:, None]).flatten(1)
        edge_index = edge_index[:, edge_index[1].argsort(stable=True)]
        sizes = {"num_nodes": len(x), "batch_size": batch.batch_size}
        return super().embed(SimpleNamespace(x=x, edge_index=edge_index, **sizes))


class _OwnDecoder(OwnModel):
    def embed(self, batch: Any) -> tuple[Tensor, Tensor]:
        out = self._of_windows(batch.x.clone()).flatten(0, 1).index_select(0, batch.places)
        return touching_all(out, self), out[:, :0]

    @torch.no_grad()
    def _try(self) -> None:
        self.net.eval()
        self._of_windows(torch.zeros(2, WINDOW, self._widths[PLAIN_NODES]))
        self.net.train()

    def _of_windows(self, x: Tensor) -> Tensor:
        with users_code(f"The model {self._name} failed in model(x), as a decoder is called"):
            out = self.net(x)
        wanted = [*x.shape[:2], self.signature.num_outputs]
        if not isinstance(out, Tensor) or list(out.shape) != wanted:
            raise InputError(
                f"The model {self._name} must give a tensor of [windows, steps, out_channels], "
                f"here {wanted}, and gave {getattr(out, 'shape', type(out).__name__)}."
            )
        return out
