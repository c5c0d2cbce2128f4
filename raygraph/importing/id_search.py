"""Finding a few ids among a stored type's, in a time that hardly depends on how many it has."""

import re
from bisect import bisect_left
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph.importing.ids import rows_of
from raygraph.importing.readers import cells

# From about here, hashing all ids once is quicker on all but very large graphs.
_MOST_IDS_TO_SEARCH = 2000


class IdSearch:
    def __init__(self, ids: pa.Array) -> None:
        self.ids = ids

    def rows_of(self, wanted: pa.Array) -> pa.Array:
        """Each id's row, or null. Ids join as in an import."""
        if len(wanted) > _MOST_IDS_TO_SEARCH:
            return rows_of(wanted, self.ids).cast(pa.int64())
        keys = {key for each in wanted.drop_null().to_pylist() for key in self._spellings(each)}
        places = (bisect_left(self._order, key, key=self._id_at) for key in keys)
        near = np.unique(self._order.take(list(places), mode="clip"))
        return pa.array(near, pa.int64()).take(rows_of(wanted, self.ids.take(near)))

    @cached_property
    def _order(self) -> np.ndarray:
        return np.asarray(pc.sort_indices(self.ids)).view(np.int64)

    def _id_at(self, row: int) -> Any:
        return self.ids[int(row)].as_py()

    def _spellings(self, given: Any) -> list[Any]:
        """The stored ids that may join with it."""
        text = str(given)
        whole = re.fullmatch(r"(-?\d{1,38})(\.0+)?", text)
        if not cells.is_text(self.ids.type):
            return [int(whole[1])] if whole else []
        return [text, whole[1], f"{whole[1]}.0"] if whole else [text]
