"""What a user can choose about the model. It imports without torch."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from raygraph.errors import InputError
from raygraph.literals import pairs_of, value_of
from raygraph.settings import SWITCH, Settings, Takes, flags_of, integer, number_that, setting, text

ATTENTION_HEADS = 4
WITH_TREES = ("auto", "trees")
SPACE_OF_TREES: dict[str, list[Any]] = {
    "model_arg.leaves": [7, 31, 63],
    "model_arg.least_rows": [5, 10, 40],
    "model_arg.shrinkage": [0.02, 0.05, 0.1],
}


@dataclass(frozen=True, kw_only=True)
class ModelChoice(Settings):
    model: Any = setting(
        None,
        text("NAME"),
        "auto (a blend of a network and trees), trees, sage, gcn, gat, tcn, one of PyG's such as "
        "GIN, or yours as FILE.py:NAME or MODULE:NAME (default: auto; for links "
        "lightgcn)",
    )
    model_args: dict[str, Any] | None = setting(
        None,
        Takes(
            {"nargs": "+", "action": "extend", "metavar": "KEY=VALUE"},
            read=partial(pairs_of, "--model-arg", parse=value_of),
        ),
        "arguments for your model, for one of PyG's, or for the trees",
    )


@dataclass(frozen=True, kw_only=True)
class StockSettings(Settings):
    """A model that comes with raygraph. The defaults are those of "sage" for labels."""

    kind: str = "sage"
    layers: int = setting(3, integer(1), "rounds of message passing")
    hidden: int = setting(128, integer(1), "the width of each hidden layer")
    dropout: float = setting(
        0.2, number_that("at least 0 and below 1", lambda p: 0 <= p < 1, "P"), "after each layer"
    )
    layer_norm: bool = True
    residual: bool = setting(False, SWITCH, "add each hidden layer's input to its output")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kind == "gat" and self.hidden % ATTENTION_HEADS:
            raise InputError(
                f"--hidden must be a multiple of gat's {ATTENTION_HEADS} heads, not {self.hidden}."
            )
        if self.kind == "lightgcn" and (self.dropout or self.residual):
            raise InputError(
                "lightgcn has no weights in its layers, so it takes no --dropout or --residual."
            )

    def entry(self) -> dict[str, Any]:
        """For a manifest."""
        return asdict(self)

    def flags(self) -> dict[str, Any]:
        return {"model": self.kind} | flags_of(self)


STOCK_MODELS = {
    "auto": StockSettings(kind="auto", residual=True),  # the network of the blend
    "trees": StockSettings(kind="trees"),  # They have none of these settings.
    "sage": StockSettings(),
    "gcn": StockSettings(kind="gcn", layers=2, hidden=64, dropout=0.5, layer_norm=False),
    "gat": StockSettings(kind="gat"),
    "tcn": StockSettings(kind="tcn", layers=5, hidden=64, dropout=0.2),
    "lightgcn": StockSettings(kind="lightgcn", hidden=64, dropout=0, layer_norm=False),
}
