"""Lightning's loggers, fed on the driver, so that they need not reach a worker."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from raygraph.errors import InputError
from raygraph.store.location import PathLike


@dataclass(frozen=True)
class Loggers:
    loggers: Sequence[Any]

    @classmethod
    def of(cls, logger: Any, tensorboard: PathLike | None) -> "Loggers":
        loggers = list(logger) if isinstance(logger, list | tuple) else [logger] if logger else []
        for each in loggers:
            if not hasattr(each, "log_metrics"):
                raise InputError(f"logger must be a Lightning logger, not {each!r}.")
        if tensorboard is not None:
            from raygraph.streaming.lightning.package import pl

            place: dict[str, Any] = {"save_dir": os.fspath(tensorboard), "name": "", "version": ""}
            try:
                loggers.append(pl.loggers.TensorBoardLogger(**place, default_hp_metric=False))
            except ModuleNotFoundError as error:
                raise InputError(
                    "--tensorboard needs a package: pip install tensorboardX"
                ) from error
        return cls(loggers)

    @contextmanager
    def logging(self, settings: dict[str, Any]) -> Iterator[None]:
        status = "failed"
        for logger in self.loggers:
            logger.log_hyperparams(settings)
        try:
            yield
            status = "success"
        finally:
            for logger in self.loggers:
                logger.finalize(status)

    def log_epoch(self, metrics: Mapping[str, float]) -> None:
        for logger in self.loggers:
            logger.log_metrics(dict(metrics), step=int(metrics["epoch"]))
            logger.save()

    def log_result(self, metrics: Mapping[str, Any]) -> None:
        """The kept weights' exact metrics, as `best_val_accuracy` and the like."""
        final = {f"best_{k}": v for k, v in metrics.items() if k.startswith(("val_", "test_"))}
        self.log_epoch(final | {"epoch": len(metrics["epochs"])})
