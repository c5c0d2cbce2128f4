"""From a model's settings to its torch module."""

from raygraph.models.base import Model
from raygraph.models.choice import ModelSettings
from raygraph.models.heads import Head
from raygraph.models.light import LightModel
from raygraph.models.own.pooled import PooledModel
from raygraph.models.own.settings import OwnSettings
from raygraph.models.own.wrapper import OwnModel
from raygraph.models.signals.networks import SignalModel
from raygraph.models.signature import Signature
from raygraph.models.stock import StockModel


def build_model(settings: ModelSettings, signature: Signature, head: Head) -> Model:
    if signature.signal is not None:
        return SignalModel(settings, signature, head)
    if isinstance(settings, OwnSettings):
        return (PooledModel if PooledModel.suits(signature) else OwnModel)(
            settings, signature, head
        )
    return (LightModel if settings.kind == "lightgcn" else StockModel)(settings, signature, head)
