"""The driver's side of training: launching the workers, and showing their progress."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from raygraph import progress
from raygraph.errors import RaygraphError
from raygraph.progress import counted
from raygraph.runtime.interface import Features, Report, Runtime
from raygraph.runtime.scoped import handler_kept
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.manifest import MANIFEST
from raygraph.store.schema import GRAPH_FORMAT
from raygraph.streaming.splits import Splits
from raygraph.training.settings import FitSettings, described
from raygraph.training.setup import Setup

_EPOCH_LINES = 20


@dataclass(frozen=True)
class Job:
    """What is sent to each worker. `splits` and `features` are a prepared pipeline's."""

    setup: Setup
    store: GraphStore
    splits: Splits
    features: Features
    plans: list[Location]
    checkpoint: Location | None  # None for a trial
    checkpoint_steps: int

    def __call__(self, report: Report, gpu: bool) -> tuple[bytes, dict[str, Any]]:
        from raygraph.training.fit import fit  # Loads PyG and Lightning, which a driver can spare.

        return fit(self, report, gpu)

    def lost_input(self) -> str | None:
        """What has become of the graph or of a plan, if the run cannot go on for that."""
        graph = self.store.location
        manifest = GRAPH_FORMAT.peek(graph)
        if manifest is None or manifest.get("fingerprint") != self.store.fingerprint:
            return (
                f"The graph at {graph} was {'replaced' if manifest else 'removed'} during "
                "training. To go on, import the tables that the run began with again."
            )
        if not all((plan / MANIFEST).is_file() for plan in self.plans):
            return (
                f"The plans of {graph} were deleted during training, as happens when a graph is "
                "replaced by an import. They will be made again."
            )
        return None

    @contextmanager
    def naming_lost_input(self) -> Iterator[None]:
        """Whatever could not be read for that, the error names the cause."""
        try:
            yield
        except RaygraphError as error:
            if (reason := self.lost_input()) is not None:
                raise RaygraphError(reason) from error
            raise

    def launch(
        self, runtime: Runtime, workers: int, gpu: bool, log: Report
    ) -> tuple[bytes, dict[str, Any]]:
        """Returns the best weights as a torch file, and the metrics."""
        if not self.splits._has_validation:
            progress.say("There is nothing to validate on, so the last epoch will be kept.")
        assert self.checkpoint is not None
        verb = "resume" if self.checkpoint.is_file() else "train"
        progress.say(f"Starting {counted(workers, 'worker')} to {verb} {self.setup.model.kind}.")
        start = time.perf_counter()
        with _epoch_reports(self.setup.fit, log) as report, _ctrl_c_interrupts():
            weights, metrics = runtime.launch(
                self, workers=workers, gpu=gpu, report=report, checkpoint=self.checkpoint
            )
        if (epochs := len(metrics["epochs"])) < self.setup.fit.epochs:
            progress.say(f"Ended after epoch {epochs}, as validation had stopped improving.")
        return weights, {"seconds": time.perf_counter() - start, **metrics}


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
