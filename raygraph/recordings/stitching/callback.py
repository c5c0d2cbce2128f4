"""The stitcher under Lightning."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from raygraph.errors import InputError
from raygraph.recordings.samplers import DistributedStitchingFixedWindowSampler
from raygraph.recordings.stitching.scores import Metrics
from raygraph.recordings.stitching.stitcher import Stitcher
from raygraph.store.location import Location, PathLike
from raygraph.streaming.lightning.package import pl


class StitchingCallback(pl.Callback):
    """Stitches and scores what `validation_step` and `test_step` return.

    That is a dict of `Stitcher.update`'s arguments: `times`, `predictions`, `targets`, and maybe
    `mask`. WindowScores are logged as `val_NAME` and `val_NAME/RECORDING`, and likewise for `test`.

    Args:
        metrics, tolerance: As for a `Stitcher`.
        out: A folder for the stitched rows of testing.

    Attributes:
        results: For "val" and "test", what `Stitcher.compute` last gave.
    """

    def __init__(
        self,
        metrics: Metrics = None,
        *,
        out: PathLike | None = None,
        tolerance: float | None = None,
    ) -> None:
        self._metrics, self._tolerance = metrics, tolerance
        self._out = None if out is None else Location.of(out).address
        self._stitcher: Stitcher | None = None
        self.results: dict[str, dict[str, Any]] = {}

    def on_validation_epoch_start(self, trainer: pl.Trainer, _: Any) -> None:
        self._start(trainer.val_dataloaders, None)

    def on_test_epoch_start(self, trainer: pl.Trainer, _: Any) -> None:
        self._start(trainer.test_dataloaders, self._out)

    def on_validation_batch_end(
        self,
        trainer: Any,
        module: Any,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if not isinstance(outputs, Mapping) or not outputs.keys() >= {"times", "predictions"}:
            raise InputError(
                'For stitching, a step must return a dict with "times" and "predictions".'
            )
        assert self._stitcher is not None
        names = "times", "predictions", "targets", "mask"
        self._stitcher.update(batch, **{name: outputs[name] for name in names if name in outputs})

    def on_test_batch_end(self, *given: Any, **named: Any) -> None:
        self.on_validation_batch_end(*given, **named)

    def on_validation_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        self._end(
            "val", module, partial=trainer.sanity_checking or _is_limit(trainer.limit_val_batches)
        )

    def on_test_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        self._end("test", module, partial=_is_limit(trainer.limit_test_batches))

    def on_exception(self, *_: Any) -> None:
        if self._stitcher is not None:
            self._stitcher.reset()

    def _start(self, loader: Any, out: str | None) -> None:
        if isinstance(loader, list | tuple | Mapping):
            if len(loader) != 1:
                raise InputError("Stitching takes one loader. Put all recordings into that.")
            (loader,) = loader.values() if isinstance(loader, Mapping) else loader
        sampler = getattr(loader, "sampler", None)
        own = sampler if isinstance(sampler, DistributedStitchingFixedWindowSampler) else None
        self._stitcher = Stitcher(self._metrics, out=out, sampler=own, tolerance=self._tolerance)

    def _end(self, stage: str, module: Any, *, partial: bool) -> None:
        assert self._stitcher is not None
        results, self._stitcher = self._stitcher.compute(partial=partial), None
        if module.trainer.sanity_checking:
            return
        self.results[stage] = results
        scores = {"": results["overall"]} | {f"/{k}": v for k, v in results["recordings"].items()}
        for suffix, values in scores.items():
            for name, value in values.items():
                if isinstance(value, Tensor) and value.numel() == 1:
                    # Every rank has the same value, so the maximum is exact where a mean may round.
                    options = {"sync_dist": True, "reduce_fx": "max", "batch_size": 1}
                    module.log(
                        f"{stage}_{name}{suffix}", value.float().to(module.device), **options
                    )


def _is_limit(batches: int | float) -> bool:
    return isinstance(batches, int) or batches < 1
