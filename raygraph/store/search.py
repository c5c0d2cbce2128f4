"""A search's folder: a manifest with the trials so far, their runs, and `best`."""

from typing import Any

from raygraph.store.location import Location
from raygraph.store.manifest import MANIFEST, UPLOAD, Format
from raygraph.store.publish import publish_json
from raygraph.store.run import RUN_FILES

BEST, TRIALS = "best", "trials"
SEARCH_FORMAT = Format(
    name="raygraph.search",
    version=2,
    noun="search",
    remedy="search again with --overwrite",
    derived=rf"({BEST}|{TRIALS}/\d+)/({UPLOAD.pattern}/)?({RUN_FILES})",
)


def write_search(folder: Location, content: dict[str, Any]) -> None:
    publish_json(folder / MANIFEST, SEARCH_FORMAT.manifest(content, {}))


def trial_folder(folder: Location, number: int) -> Location:
    return folder / TRIALS / str(number)
