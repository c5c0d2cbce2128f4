"""Lightning's "-true" precisions for PyG's batches, which Lightning does not look into."""

import re
from typing import Any

from torch import Tensor
from torch_geometric.data.data import BaseData

from raygraph.streaming.lightning.package import pl

_LABELS = ("y", "edge_label")
# A batch has only names. Taking another column for a time leaves it wide, which alters no value.
_TIME = re.compile(r"(^|[\W_])(time|timestamp|date|datetime|year|ts)($|[\W_])|_at$", re.IGNORECASE)


def in_precision_of(trainer: pl.Trainer | None, batch: Any) -> Any:
    """Converts the floats in place. Labels and times are never narrowed, which would alter them."""
    if trainer is None or not trainer.precision.endswith("-true") or trainer.precision == "32-true":
        return batch
    for part in batch if isinstance(batch, list | tuple) else [batch]:
        for store in part.stores if isinstance(part, BaseData) else ():
            for name, values in list(store.items()):
                if isinstance(values, Tensor) and values.is_floating_point():
                    converted = trainer.precision_plugin.convert_input(values)
                    is_exact = name in _LABELS or _TIME.search(name)
                    if converted.itemsize >= values.itemsize or not is_exact:
                        store[name] = converted
    return batch


class TruePrecision(pl.Callback):
    """For loaders that come without one of raygraph's data modules."""

    def on_train_batch_start(self, trainer: pl.Trainer, _: Any, batch: Any, *__: Any) -> None:
        in_precision_of(trainer, batch)

    on_validation_batch_start = on_test_batch_start = on_train_batch_start  # type: ignore[assignment]
    on_predict_batch_start = on_train_batch_start  # type: ignore[assignment]
