"""The driver's side of training: launching the workers, and showing their progress."""

import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from raygraph import progress
from raygraph.learners.network.settings import FitSettings
from raygraph.metrics import Metrics, described
from raygraph.models.choice import ModelSettings
from raygraph.progress import counted
from raygraph.runtime.interface import Report
from raygraph.runtime.tuning import heavy_module
from raygraph.runtime.workers import Workers
from raygraph.scoped import handler_kept
from raygraph.seams.learner import Saving
from raygraph.seams.task import Prepared

_EPOCH_LINES = 20


@dataclass(frozen=True)
class Job:
    """What is sent to each worker. Calling it returns the best weights as a torch file."""

    model: ModelSettings
    settings: FitSettings
    prepared: Prepared
    saving: Saving | None  # None for a trial

    def __call__(self, report: Report, gpu: bool) -> tuple[bytes, Metrics]:
        # This loads PyG and Lightning, which a driver can spare.
        return heavy_module("raygraph.learners.network.fit").fit(self, report, gpu)

    def launch(self, workers: Workers, log: Report) -> tuple[bytes, Metrics]:
        assert self.saving is not None
        if not self.prepared.has_validation:
            progress.say("There is nothing to validate on, so the last epoch will be kept.")
        file = self.saving.file
        verb = "resume" if file.is_file() else "train"
        progress.say(f"Starting {counted(workers.count, 'worker')} to {verb} {self.model.kind}.")
        is_small = workers.are_replaced_for(self.prepared.store)
        with _epoch_reports(self.settings, log) as report, _ctrl_c_interrupts():
            weights, metrics = workers.runtime.launch(
                self,
                workers=workers.count,
                gpu=workers.gpu,
                report=report,
                checkpoint=file,
                needed_next=[
                    "raygraph.learners.curves",
                    *["raygraph.inference.forward"] * is_small,
                ],
            )
        if (epochs := len(metrics["epochs"])) < self.settings.epochs:
            progress.say(f"Ended after epoch {epochs}, as validation had stopped improving.")
        return weights, metrics


@contextmanager
def _ctrl_c_interrupts() -> Iterator[None]:
    """Ray Train and Lightning each take over Ctrl-C for good, and answer it by exiting."""
    try:
        with handler_kept(signal.SIGINT):
            yield
    except SystemExit as exit:
        raise KeyboardInterrupt from exit


@contextmanager
def _epoch_reports(fit: FitSettings, log: Report) -> Iterator[Report]:
    epochs = fit.epochs
    advance: Callable[[int], None] | None = None
    shown = 0

    def show(metrics: dict[str, float]) -> None:
        nonlocal advance, shown
        if advance is None:  # A bar that counted the start-up would estimate badly.
            advance = bars.enter_context(
                progress.stage("Training", epochs, "epochs", in_logs=False)
            )
        log(metrics)
        epoch = int(metrics["epoch"])
        if epoch in (1, epochs) or epoch % max(epochs // _EPOCH_LINES, 1) == 0:
            progress.say(
                f"Epoch {epoch}/{epochs}: loss {metrics['train_loss']:.3f}"
                f"{described(metrics, 'val', fit.metric)} ({metrics['seconds']:.1f} s)"
            )
        advance(epoch - shown)
        shown = epoch

    with ExitStack() as bars:
        yield show
