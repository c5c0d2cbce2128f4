"""From a run's settings to its model, stock or the user's."""

import io
import threading
from functools import partial

import torch

from raygraph.tensors import seeded
from raygraph.training.factory import users_code
from raygraph.training.links.light import LightModel
from raygraph.training.links.model import LinkModel
from raygraph.training.model import Model
from raygraph.training.models import PlainModel, TypedModel
from raygraph.training.own_model import OwnModel
from raygraph.training.own_settings import OwnSettings
from raygraph.training.problem import Problem
from raygraph.training.settings import ModelSettings

# Two threads that fork the one generator at once would not leave it as it was.
_BUILDING = threading.Lock()


def build_model(settings: ModelSettings | OwnSettings, problem: Problem) -> Model:
    if problem.links is not None:
        return LinkModel(problem, partial(build_model, settings))
    if isinstance(settings, OwnSettings):
        return OwnModel(settings, problem)
    if settings.kind == "lightgcn":
        return LightModel(settings, problem)
    return (PlainModel if problem.edge_types is None else TypedModel)(settings, problem)


def untrained_model(settings: ModelSettings | OwnSettings, problem: Problem) -> Model:
    """Drawing its weights does not move the caller's generator."""
    with _BUILDING, seeded(0):
        return build_model(settings, problem)


def trained_model(settings: ModelSettings | OwnSettings, problem: Problem, weights: bytes) -> Model:
    """On the CPU, ready to predict. `weights` is a torch file."""
    model, state = untrained_model(settings, problem), io.BytesIO(weights)
    with users_code(f"The run's weights do not fit the model {settings.kind}"):
        model.load_state_dict(torch.load(state, weights_only=True))
    return model.eval()
