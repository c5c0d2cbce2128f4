"""The folder of `raygraph run`, and replacing it so that one whole job is there at all times."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from raygraph.store.location import Location
from raygraph.store.manifest import MANIFEST
from raygraph.store.predictions import check_replaceable, is_predictions
from raygraph.store.publish import check_destination, publish_json
from raygraph.store.run import RUN_FORMAT, Checkpoint
from raygraph.store.schema import GRAPH_FORMAT
from raygraph.store.successor import Successor

PREDICTIONS, RECOMMENDATIONS = "predictions.parquet", "recommendations.parquet"
REPORT = "report.html"


@dataclass(frozen=True)
class JobFolder:
    """A job that is to replace another is made in a hidden folder inside it, its successor."""

    folder: Location

    @property
    def graph(self) -> Location:
        return self.folder / "graph"

    @property
    def run(self) -> Location:
        return self.folder / "run"

    @property
    def successor(self) -> "JobFolder":
        return JobFolder(Successor(self.folder).folder)

    @property
    def has_checkpoint(self) -> bool:
        return Checkpoint(self.run).file.is_file()

    @property
    def has_training(self) -> bool:
        return self.has_checkpoint or RUN_FORMAT.peek(self.run) is not None

    def check_replaceable(self, output: str) -> None:
        """Refuses if anything but raygraph's own files is where a new job's would go."""
        check_destination(self.graph, GRAPH_FORMAT, overwrite=True)
        check_destination(self.run, RUN_FORMAT, overwrite=True)
        check_replaceable(self.folder / output)

    @contextmanager
    def making_successor(self, *, resume: bool) -> Iterator["JobFolder"]:
        """After the block, the successor stays only if it has training to go on from."""
        successor = self.successor
        if not resume:
            successor.folder.remove()
        try:
            yield successor
        finally:
            with suppress(OSError):
                if not (successor.has_training or Successor(self.folder).is_whole):
                    successor.folder.remove()

    def adopt_successor(self, output: str) -> None:
        """A successor without a graph of its own was trained on this job's."""
        successor = self.successor
        self.check_replaceable(output)
        manifest = RUN_FORMAT.read(successor.run) | {"graph": self.graph.address}
        publish_json(successor.run / MANIFEST, manifest)
        others = [name for name in (PREDICTIONS, RECOMMENDATIONS) if name != output]
        Successor(self.folder).take_over([n for n in others if is_predictions(self.folder / n)])
