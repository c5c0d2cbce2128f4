"""Stitching and scoring each sequence as soon as its last window arrives."""

from collections import defaultdict
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from raygraph.errors import InputError, RaygraphError
from raygraph.recordings.batches import Membership
from raygraph.recordings.grid import slack
from raygraph.recordings.samplers import DistributedStitchingFixedWindowSampler
from raygraph.recordings.stitching.output import StitchedRows
from raygraph.recordings.stitching.pooling import moments, pool
from raygraph.recordings.stitching.scores import Metrics, WindowScores
from raygraph.runtime.ranks import from_all_ranks
from raygraph.store.location import Location, PathLike


class _Piece(NamedTuple):
    """One window's rows."""

    member: Membership
    times: Tensor  # from the window's start
    predictions: Tensor
    targets: Tensor | None
    node_ids: Any


class Stitcher:
    """Turns the predictions of overlapping windows into one for each moment, and scores those.

    Floats are averaged and int64 classes vote. A sequence, which is the windows of one interval,
    is held only until it is whole. Under torch.distributed every rank has to make every call.

    Args:
        metrics: A torchmetrics `Metric`, or several by name.
        out: A folder for the stitched rows as Parquet: `recording`, `time`, on a graph `node`,
            `prediction` and `target`.
        sampler: Where the windows come from, unless the batches are a `WindowPipeline`'s.
        tolerance: Times this close are one moment; by default, what rounding can explain.
        across_ranks: False where this rank reads a whole split by itself.
    """

    def __init__(
        self,
        metrics: Metrics = None,
        *,
        out: PathLike | None = None,
        sampler: DistributedStitchingFixedWindowSampler | None = None,
        tolerance: float | None = None,
        across_ranks: bool = True,
    ) -> None:
        self._scores, self._sampler, self._tolerance = WindowScores(metrics), sampler, tolerance
        self._across_ranks = across_ranks and dist.is_available() and dist.is_initialized()
        self._place = (dist.get_rank(), dist.get_world_size()) if self._across_ranks else (0, 1)
        self._out = None if out is None else Location.of(out)
        self._rows: StitchedRows | None = None
        self._totals = None if sampler is None else sampler.sequence_index.bincount().numpy()
        self.reset()

    def update(
        self,
        batch: Any,
        times: Tensor,
        predictions: Tensor,
        targets: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> None:
        """Takes the next batch. Each tensor starts with the dimensions `[windows, samples]`.

        Args:
            times: Of each sample, counted from its window's start.
            predictions, targets: On a graph, the next dimension is the nodes, of which the outputs
                are kept.
            mask: False for padding, and for samples that have no target.
        """
        given = {"times": times, "predictions": predictions, "targets": targets, "mask": mask}
        rows = {
            name: t.detach().cpu().as_subclass(Tensor) for name, t in given.items() if t is not None
        }
        for name, tensor in rows.items():
            if times.ndim != 2 or tensor.shape[:2] != times.shape:
                raise InputError(
                    f"times has shape {list(times.shape)} and {name} {list(tensor.shape)}, "
                    "but both must start with [windows, samples]."
                )
        members, node_ids = self._members(batch, len(times))
        pieces, outputs = [], () if node_ids is None else (slice(len(node_ids)),)
        for window, member in enumerate(members):
            kept = (
                rows["mask"][window].bool()
                if mask is not None
                else torch.ones(times.size(1), dtype=torch.bool)
            )
            at: Any = (window, kept, *outputs)
            wanted = None if targets is None else rows["targets"][at]
            pieces.append(
                _Piece(member, rows["times"][at[:2]], rows["predictions"][at], wanted, node_ids)
            )
        if self._sampler is None and self._place[1] > 1:
            pieces = self._exchanged(pieces)
        for piece in pieces:
            waiting = self._waiting[piece.member.sequence]
            if piece.member.number in waiting:
                raise RaygraphError(
                    "A window came twice. Call compute or reset after each pass, and if every rank "
                    "reads all windows, pass across_ranks=False."
                )
            waiting[piece.member.number] = piece
            if len(waiting) == piece.member.total:
                self._finish(piece.member.sequence)

    def compute(self, *, partial: bool = False) -> dict[str, Any]:
        """`{"overall": {name: value}, "recordings": {id: {name: value}}}`, equal on all ranks.

        Ends the pass. A sequence that lacks windows is an error, unless `partial` scores it as is.
        """
        lacking = len(self._waiting) + (
            self._sampler is not None and self._taken < len(self._sampler)
        )
        if not partial and any(from_all_ranks(lacking) if self._across_ranks else [lacking]):
            self.reset()
            raise RaygraphError(
                "Some windows never came. For a pass that stops early, pass partial=True."
            )
        for sequence in list(self._waiting):
            self._finish(sequence)
        if (rows := self._output()) is not None:
            rows.close()
        self._rows = None
        results = self._scores.compute(across_ranks=self._across_ranks)
        self.reset()
        return results

    def reset(self) -> None:
        """Forgets the pass that is under way."""
        if self._rows is not None:
            self._rows.abandon()
        self._waiting: dict[int, dict[int, _Piece]] = defaultdict(dict)
        self._rows, self._taken = None, 0
        self._scores.reset()

    def _members(self, batch: Any, count: int) -> tuple[list[Membership], Any]:
        if self._sampler is None or self._totals is None:
            members = getattr(getattr(batch, "stitching", None), "members", None)
            if members is None:
                raise InputError(
                    "Stitching needs the evaluation batches of a WindowPipeline, or the "
                    "DistributedStitchingFixedWindowSampler that the batches come from."
                )
            node_ids = batch.stitching.node_ids
        else:
            places, node_ids = slice(self._taken, self._taken + count), None
            sequences = self._sampler.sequence_index[places].tolist()
            windows = self._sampler.indices[places]
            members = [
                Membership(sequence, number, self._totals[sequence], False, w.recording_id, w.start)
                for number, (sequence, w) in enumerate(
                    zip(sequences, windows, strict=True), self._taken
                )
            ]
            self._taken += count
        if len(members) != count:
            raise InputError(
                f"There are predictions for {count} windows, but {len(members)} were due."
            )
        return members, node_ids

    def _exchanged(self, pieces: list[_Piece]) -> list[_Piece]:
        """A sequence that spans batches is gathered by one rank."""
        rank, world_size = self._place
        leaving = [
            p for p in pieces if p.member.is_shared and p.member.sequence % world_size != rank
        ]
        staying = [
            p for p in pieces if not p.member.is_shared or p.member.sequence % world_size == rank
        ]
        arriving = (piece for share in from_all_ranks(leaving) for piece in share)
        return staying + [piece for piece in arriving if piece.member.sequence % world_size == rank]

    def _finish(self, sequence: int) -> None:
        pieces = [piece for _, piece in sorted(self._waiting.pop(sequence).items())]
        relative = torch.cat([piece.times for piece in pieces])
        if not len(relative):
            return
        times = torch.cat([piece.times.double() + piece.member.start for piece in pieces])
        tolerance = self._tolerance
        if tolerance is None:
            precision = torch.finfo(relative.dtype).eps if relative.is_floating_point() else 0
            tolerance = float(slack(times.abs().max().item())) + 2 * precision * float(
                relative.abs().max()
            )
        first, moment = moments(times, tolerance)
        predictions = torch.cat([piece.predictions for piece in pieces])
        predictions = pool(
            moment,
            len(first),
            predictions if predictions.is_floating_point() else predictions.long(),
        )
        given = [piece.targets for piece in pieces if piece.targets is not None]
        targets, (member, *_, node_ids) = torch.cat(given)[first] if given else None, pieces[0]
        if node_ids is not None:
            predictions = predictions.flatten(0, 1)
            targets = None if targets is None else targets.flatten(0, 1)
        if targets is not None:
            self._scores.update(member.recording_id, predictions, targets)
        if (rows := self._output()) is not None:
            rows.write(
                member.recording_id, times[first], node_ids, prediction=predictions, target=targets
            )

    def _output(self) -> StitchedRows | None:
        if self._rows is None and self._out is not None:
            self._rows = StitchedRows(self._out, *self._place)
        return self._rows
