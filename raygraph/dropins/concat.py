"""The drop-in for NNI's `ConcatLoader`."""

from collections.abc import Iterator, Mapping
from typing import Any

from raygraph.errors import InputError, require_choice
from raygraph.streaming.own_sampler import OwnSampler

_STATE_FORMAT, _STATE_VERSION = "raygraph.concat", 1


class ConcatLoader(OwnSampler):
    """Yields `(batch, name)` from each loader in turn. Lightning's `fit` takes it as one loader.

    A loader is started only when its turn comes. Under DDP each is used as it is, so it should be
    one rank's share, as a pipeline's loaders are.
    """

    def __init__(self, loaders: Mapping[str, Any], mode: str = "min_size") -> None:
        require_choice("mode", mode, ["min_size"])
        if not isinstance(loaders, Mapping):
            raise InputError(f"loaders must be a dict by name, not a {type(loaders).__name__}.")
        self.loaders, self.mode = dict(loaders), mode
        self._taken = self._skip = 0

    def set_epoch(self, epoch: int) -> None:
        for loader in self.loaders.values():
            batches = getattr(loader, "batch_sampler", None)
            parts = (
                loader,
                getattr(loader, "sampler", None),
                batches,
                getattr(batches, "sampler", None),
            )
            for part in {id(part): part for part in parts if hasattr(part, "set_epoch")}.values():
                part.set_epoch(epoch)  # type: ignore[union-attr]

    def state_dict(self) -> dict[str, Any]:
        identity = {"format": _STATE_FORMAT, "version": _STATE_VERSION}
        return identity | {"lengths": self._lengths(), "taken": self._taken}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass skip the steps that had been taken."""
        if state != self.state_dict() | {"taken": state.get("taken")}:
            raise InputError(
                f"That is not the state of a ConcatLoader with the lengths {self._lengths()}. "
                "Resume with the same loaders on the same number of workers."
            )
        lengths = state["lengths"]
        self._skip = 0 if None not in lengths and state["taken"] == sum(lengths) else state["taken"]

    def __len__(self) -> int:
        return sum(map(len, self.loaders.values()))

    def __iter__(self) -> Iterator[tuple[Any, str]]:
        skip, self._taken, self._skip = self._skip, 0, 0
        for (name, loader), length in zip(self.loaders.items(), self._lengths(), strict=True):
            if length is not None and self._taken + length <= skip:
                self._taken += length
                continue
            for batch in loader:
                self._taken += 1
                if self._taken > skip:
                    yield batch, name

    def _lengths(self) -> list[int | None]:
        lengths: list[int | None] = []
        for loader in self.loaders.values():
            try:
                lengths.append(len(loader))
            except TypeError:
                lengths.append(None)
        return lengths
