"""The drop-in for NNI's `ConcatLoader`."""

from collections.abc import Iterator, Mapping
from typing import Any

from raygraph import progress
from raygraph.dropins.replay import Replay, require_repeatable, samplers_of
from raygraph.errors import InputError, require_choice
from raygraph.runtime.ranks import rank_and_world_size
from raygraph.streaming.cursor import Cursor, Position
from raygraph.streaming.dealer import Dealer
from raygraph.streaming.own_sampler import OwnSampler

_STATE_FORMAT, _STATE_VERSION = "raygraph.concat", 2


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
        self._cursor = Cursor()
        self._told_epoch: int | None = None
        self._turns: dict[Position, dict[str, Any]] = {}  # after the latest step of each pass
        self._loaded: dict[str, Any] = {}

    def set_epoch(self, epoch: int) -> None:
        self._told_epoch = epoch
        if self._loaded.get("version") == 1 and self._cursor.start.taken:
            self._cursor.move_to(Position(epoch, self._cursor.start.taken))
            self._loaded = self._loaded | {"version": _STATE_VERSION}
        self._cursor.set_epoch(epoch)
        for loader in self.loaders.values():
            for part in {id(part): part for part in (loader, *samplers_of(loader))}.values():
                if hasattr(part, "set_epoch"):
                    part.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Where the pass stands after the batch that was last handed out."""
        epoch, taken = self._cursor.reached
        if self._loaded and self._cursor.reached == self._cursor.start and taken:
            return self._loaded | {"epoch": epoch}  # Nothing has been read since.
        lengths = self._lengths()
        return {
            "format": _STATE_FORMAT,
            "version": _STATE_VERSION,
            "lengths": lengths,
            "epoch": epoch,
            "told_epoch": self._told_epoch,
            "taken": taken,
            "rank": rank_and_world_size()[0],
            **(self._turns.get(self._cursor.reached) or self._turn(*_turn_after(taken, lengths))),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass yield what was left.

        The loader whose turn it was goes on from its own state if it has one. Otherwise it is read
        again up to that batch.

        Raises:
            RaygraphError: If that loader shuffles anew, or does not give the same batches again.
        """
        lengths = self._lengths()
        is_known = state.get("format") == _STATE_FORMAT and state.get("version") in (1, 2)
        if not is_known or state.get("lengths") != lengths:
            raise InputError(
                f"That is not the state of a ConcatLoader with the lengths {lengths}. Resume with "
                "the same loaders on the same number of workers."
            )
        loaded = dict(state) if "turn" in state else self._migrated(state)
        if loaded["within"] and loaded["within"] != lengths[loaded["turn"]] and not loaded["inner"]:
            require_repeatable(*list(self.loaders.items())[loaded["turn"]])
        self._loaded = {}
        if loaded["told_epoch"] is not None:
            self.set_epoch(loaded["told_epoch"])
        self._restore_loaders(loaded)
        self._loaded = loaded
        self._cursor.move_to(Position(loaded["epoch"], loaded["taken"]), _total(lengths))

    def __len__(self) -> int:
        return sum(map(len, self.loaders.values()))

    def __iter__(self) -> Iterator[tuple[Any, str]]:
        return self._pass(self._cursor.start)

    def _pass(self, promised: Position) -> Iterator[tuple[Any, str]]:
        epoch, taken = self._cursor.start_for(promised)
        resumed = self._loaded if taken else {"turn": 0, "within": 0}
        if taken:
            self._restore_loaders(resumed)  # An earlier pass may have moved them.
            self._warn_if_epoch_is_unknown()
        lengths = self._lengths()
        self._turns = {key: turn for key, turn in self._turns.items() if key.epoch >= epoch - 1}
        with self._cursor.following(_total(lengths)) as advance:
            for turn, (name, loader) in enumerate(self.loaders.items()):
                within = resumed["within"] if turn == resumed["turn"] else 0
                if turn < resumed["turn"] or (within and within == lengths[turn]):
                    continue
                replay = Replay(name, loader)
                if within and not resumed["inner"]:
                    is_own = resumed["rank"] == rank_and_world_size()[0]
                    skipped = replay.skip(within, resumed["checksum"] if is_own else None)
                    if skipped < within:  # Version 1 cannot tell where an unsized loader ended.
                        resumed = resumed | {"turn": turn + 1, "within": within - skipped}
                for count, batch in enumerate(replay, within + 1):
                    self._turns.pop(Position(epoch, taken), None)
                    taken += 1
                    is_inside = count != lengths[turn] and hasattr(loader, "state_dict")
                    inner = loader.state_dict() if is_inside else None
                    self._turns[Position(epoch, taken)] = self._turn(
                        turn, count, inner, replay.checksum
                    )
                    advance(Position(epoch, taken))
                    yield batch, name
        if _total(lengths) is None:
            self._cursor.move_to(Position(epoch + 1, 0))

    def _turn(
        self, turn: int, within: int, inner: Any = None, checksum: int | None = None
    ) -> dict[str, Any]:
        """The part of a state that is about the loaders."""
        epochs = [
            each.epoch if isinstance(each, Dealer) else None for each in self.loaders.values()
        ]
        return {
            "turn": turn,
            "within": within,
            "inner": inner,
            "checksum": checksum,
            "epochs": epochs,
        }

    def _restore_loaders(self, state: Mapping[str, Any]) -> None:
        for turn, loader in enumerate(self.loaders.values()):
            if turn == state["turn"] and state["inner"]:
                loader.load_state_dict(state["inner"])
            elif state["epochs"][turn] is not None:
                loader.set_epoch(state["epochs"][turn])

    def _migrated(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """Version 1 counted the steps alone. Its epoch is the next one that is set."""
        turn = self._turn(*_turn_after(state["taken"], state["lengths"]))
        unknown = {"told_epoch": None, "rank": None, "epochs": [None] * len(self.loaders)}
        return {**state, **turn, **unknown, "epoch": self._cursor.start.epoch}

    def _warn_if_epoch_is_unknown(self) -> None:
        epochs = [each.epoch for each in self.loaders.values() if isinstance(each, Dealer)]
        if self._loaded["version"] == 1 and self._told_epoch is None and epochs:
            progress.warn(
                f"A ConcatLoader's state of version 1 has no epoch, so it goes on in epoch "
                f"{epochs[0]}. If it was saved in another, call set_epoch first."
            )

    def _lengths(self) -> list[int | None]:
        lengths: list[int | None] = []
        for loader in self.loaders.values():
            try:
                lengths.append(len(loader))
            except TypeError:
                lengths.append(None)
        return lengths


def _total(lengths: list[int | None]) -> int | None:
    return None if None in lengths else sum(filter(None, lengths))


def _turn_after(taken: int, lengths: list[int | None]) -> tuple[int, int]:
    """Whose turn it is after so many steps, and how many of them are within it."""
    for turn, length in enumerate(lengths):
        if length is None or taken <= length:
            return turn, taken
        taken -= length
    return 0, 0
