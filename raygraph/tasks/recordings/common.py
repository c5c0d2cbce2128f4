"""What forecasting and decoding share."""

from dataclasses import replace
from typing import NoReturn

from raygraph.errors import InputError
from raygraph.models.settings import SPACE_OF_TREES, WITH_TREES, StockSettings
from raygraph.models.signal_reading import SignalReading
from raygraph.seams.learner import Fitted
from raygraph.seams.settings import Request
from raygraph.seams.task import Space, Task
from raygraph.settings import Flags

REFUSED = ("residual", "node_features", "row_cache_bytes")

_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 100
_LEAST_PATIENCE = 6


def stock_models(network: StockSettings) -> dict[str, StockSettings]:
    return {name: replace(network, kind=name) for name in (*WITH_TREES, network.kind)}


def reading_of(task: Task) -> SignalReading:
    assert task.signature.signal is not None
    return task.signature.signal


def network_defaults(epochs: float) -> Flags:
    epochs = min(max(round(epochs), _FEWEST_EPOCHS), _MOST_EPOCHS)
    return {
        "epochs": epochs,
        "patience": max(epochs // 5, _LEAST_PATIENCE),
        "lr": 0.003,
        "weight_decay": 1e-5,
    }


def search_space(flags: Flags, layers: list[int]) -> Space:
    model = flags.get("model", "auto")
    of_networks: Space = {
        "layers": layers,
        "hidden": [32, 64, 128],
        "dropout": [0.0, 0.1, 0.3],
        "lr": (0.001, 0.01),
        "weight_decay": (1e-6, 0.01),
    }
    return {
        **(of_networks if model != "trees" else {}),
        **(SPACE_OF_TREES if model in WITH_TREES else {}),
    }


def check_request(request: Request) -> None:
    given = {
        "--nodes": request.nodes is not None,
        "--pairs": request.pairs is not None,
        "--embeddings": request.embeddings,
        "--inference batches": request.inference != "exact",
        "recommend": request.recommends,
    }
    for flag in filter(given.get, given):
        raise InputError(f"{flag} is not for a run on a --signal.")


def no_scorer(task: Task, fitted: Fitted) -> NoReturn:
    raise InputError("For a newer recording, import it with --like, and see Run.predict.")
