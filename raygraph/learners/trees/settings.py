"""What `--model-arg` can say to the trees."""

from dataclasses import dataclass
from typing import Any, Self

from raygraph.errors import InputError, require_integer
from raygraph.models.own.settings import as_arguments
from raygraph.settings import number_that

_SHARE = number_that("above 0 and at most 1", lambda share: 0 < share <= 1)


@dataclass(frozen=True, kw_only=True)
class TreeSettings:
    leaves: int = 31  # the most of one tree
    least_rows: int = 10  # in a leaf
    shrinkage: float | None = None  # what each tree's values are multiplied by; None is by size

    @classmethod
    def of(cls, arguments: Any) -> Self:
        given, names = as_arguments(arguments or {}), list(cls.__dataclass_fields__)
        if unknown := [name for name in given if name not in names]:
            raise InputError(
                f'The trees take the --model-arg {", ".join(names)}, not "{unknown[0]}".'
            )
        return cls(**given)

    def __post_init__(self) -> None:
        require_integer("The trees' leaves", self.leaves, minimum=2)
        require_integer("The trees' least_rows", self.least_rows, minimum=1)
        if self.shrinkage is not None:
            _SHARE.check("The trees' shrinkage", self.shrinkage)
