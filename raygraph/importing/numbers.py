"""Whether a column of text holds numbers, judged from all of its cells."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Hits, Table


@dataclass(frozen=True)
class TextNumbers:
    """Its `type` is int64 or float64 if each cell is a number or a usual mark for none."""

    table: Table
    column: str
    answers: Mapping[str, Hits]

    @staticmethod
    def of(table: Table, column: str) -> "TextNumbers":
        def questions(chunk: pa.RecordBatch, _: int) -> dict[str, np.ndarray]:
            text = cells.present(table.numbers(chunk[0]))
            filled = cells.is_valid(text)
            masks = {"filled": filled, "plus": cells.matches(chunk[0], r"^\s*\+\d")}
            if not (inexact := filled & ~cells.is_valid(cells.exact_integers(text))).any():
                return masks | {"number": filled}
            number = cells.matches(text, cells.NUMBER)
            return masks | {
                "number": number,
                "other": filled & ~number,
                "inexact": inexact,
                "fraction": number & cells.matches(text, "[.eEfF]"),
                "comma": cells.matches(text, cells.WITH_COMMAS),
            }

        return TextNumbers(table, column, table.survey([column], questions))

    @property
    def type(self) -> pa.DataType:
        if not self.answers["other"].rows:
            if self.answers["fraction"].rows:
                return pa.float64()
            if not self.answers["inexact"].rows:  # so "007" keeps a column text
                return pa.int64()
        return self.table.type(self.column)

    def parse(self, text: pa.Array) -> pa.Array:
        if cells.is_text(self.type):
            return text
        return cells.present(self.table.numbers(text)).cast(self.type)

    def mostly(self, *questions: str) -> bool:
        """Whether at least half of the filled cells are so. One typo cannot hide a column."""
        return 2 * sum(self.answers[each].rows for each in questions) >= self.answers["filled"].rows

    def first(self, question: str) -> str:
        """The start of a message about the first such cell."""
        row = self.answers[question].first
        cell = self.table.cell(self.column, row)
        return f'{self.table.at(row)}: column "{self.column}" holds "{cell}"'
