"""The folder of `raygraph run`, and replacing it so that one whole job is there at all times."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from pyarrow import fs

from raygraph.store.location import Location
from raygraph.store.manifest import MANIFEST
from raygraph.store.predictions import check_replaceable, is_predictions
from raygraph.store.publish import check_destination, publish_file
from raygraph.store.run import RUN_FORMAT, Checkpoint
from raygraph.store.schema import GRAPH_FORMAT

PREDICTIONS, RECOMMENDATIONS = "predictions.parquet", "recommendations.parquet"
_PARTS = ("graph", "run", PREDICTIONS, RECOMMENDATIONS)
_SUCCESSOR = ".raygraph-next"
_WHOLE = "whole.json"  # In a successor, it lists the parts. From then on the successor is the job.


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
        return JobFolder(self.folder / _SUCCESSOR)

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
                if not (successor.has_training or (successor.folder / _WHOLE).is_file()):
                    successor.folder.remove()

    def adopt_successor(self, output: str) -> None:
        """A successor without a graph of its own was trained on this job's."""
        successor = self.successor
        self.check_replaceable(output)
        manifest = RUN_FORMAT.read(successor.run) | {"graph": self.graph.address}
        parts = [name for name in successor.folder.listing() if name in _PARTS]
        for file, content in {
            successor.run / MANIFEST: manifest,
            successor.folder / _WHOLE: parts,
        }.items():
            with publish_file(file) as path:
                path.write_text(json.dumps(content, indent=1) + "\n")
        self.finish_adopting()

    def finish_adopting(self) -> None:
        """Moves a whole successor's parts into place. After a kill, the next call goes on."""
        successor = self.successor.folder
        if not (successor / _WHOLE).is_file():
            return
        with (successor / _WHOLE).open() as file:
            parts = json.loads(file.read())
        for name in _PARTS:
            if name in parts:
                _move(successor / name, self.folder / name)
            elif is_predictions(self.folder / name):  # They are of the run that has gone.
                (self.folder / name).remove()
        (successor / _WHOLE).remove()
        successor.remove()


def _move(source: Location, target: Location) -> None:
    if source.local is not None and target.local is not None:
        if source.local.exists():
            if target.local.is_dir():
                target.local.rename(source.local.with_name(f"earlier-{source.name}"))
            source.local.replace(target.local)
    elif source.is_file():
        _copy(source, target)
    else:  # Object storage has no rename.
        names = [name for name, info in source.listing(recursive=True).items() if info.is_file]
        for name in sorted(names, key=MANIFEST.__eq__):
            _copy(source / name, target / name)
        for name in target.listing().keys() - source.listing().keys():
            (target / name).remove()


def _copy(source: Location, target: Location) -> None:
    target.make_parent()
    systems = {"source_filesystem": source.filesystem, "destination_filesystem": target.filesystem}
    fs.copy_files(source.path, target.path, **systems)
