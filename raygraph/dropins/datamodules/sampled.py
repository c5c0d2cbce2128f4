"""What the data modules for the nodes and for the links of one graph share."""

import copy
import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch.utils.data import DataLoader
from torch_geometric.sampler import BaseSampler

from raygraph.dropins.datamodules.base import DataModuleBase, Options, for_evaluation, shuffles
from raygraph.dropins.neighbor_sampler import NeighborSampler
from raygraph.dropins.sampling_graph import is_stores
from raygraph.errors import InputError, require_choice


class OneGraph(DataModuleBase):
    _LOADERS: Sequence[str] = ("full", "neighbor", "link_neighbor", "custom")
    _INPUTS: Sequence[str]  # the last words of the attributes that describe a split
    dataloader: Callable[..., DataLoader]  # takes those, a sampler, and the loader's arguments

    def __init__(
        self,
        data: Any,
        has_val: bool,
        has_test: bool,
        loader: str,
        graph_sampler: BaseSampler | None,
        eval_loader_kwargs: Options | None,
        **kwargs: Any,
    ) -> None:
        loader = loader if graph_sampler is None else "custom"
        require_choice("loader", loader, self._LOADERS)
        if loader == "custom" and graph_sampler is None:
            raise InputError("loader='custom' needs a sampler.")
        if is_stores(data) and loader == "full":
            raise InputError("loader='full' needs a Data or a HeteroData, and not stores.")
        kwargs.setdefault("batch_size", 1)
        kwargs.setdefault("num_workers", 0)
        super().__init__(has_val, has_test, **self._whole(kwargs) if loader == "full" else kwargs)
        self.data, self.loader = data, loader

        for_eval, self.loader_kwargs = dict(eval_loader_kwargs or {}), dict(self.kwargs)
        if graph_sampler is not None:
            if ignored := _take(self.loader_kwargs, type(graph_sampler)):
                self._warn(f"Ignoring the arguments {list(ignored)} for a custom 'graph_sampler'")
            self.graph_sampler = self.eval_graph_sampler = graph_sampler
            if changes := _take(for_eval, type(graph_sampler)):
                self.eval_graph_sampler = _changed(graph_sampler, changes)
        elif loader in ("neighbor", "link_neighbor"):
            options = _take(self.loader_kwargs, NeighborSampler)
            if "num_neighbors" not in options:
                raise InputError(f"loader='{loader}' needs num_neighbors.")
            self.graph_sampler = self.eval_graph_sampler = NeighborSampler(data, **options)
            changes = _take(for_eval, NeighborSampler)
            if changes.keys() - {"num_neighbors"}:
                self.eval_graph_sampler = NeighborSampler(data, **options | changes)
            elif changes:  # The sorted graph can be shared.
                self.eval_graph_sampler = _changed(self.graph_sampler, changes)

        self.eval_loader_kwargs = for_evaluation(self.loader_kwargs | for_eval)
        if "drop_last" in for_eval:  # Here it was asked for in so many words.
            self.eval_loader_kwargs["drop_last"] = for_eval["drop_last"]
        if self.loader_kwargs.get("batch_sampler") is not None:
            del self.loader_kwargs["batch_size"]

    @property
    def train_shuffle(self) -> bool:
        return shuffles(self.loader_kwargs)

    def prepare_data(self) -> None:
        if self.loader == "full" and self.trainer is not None and self.trainer.world_size > 1:
            raise InputError(f"'{type(self).__name__}' with loader='full' needs a single device.")

    def full_dataloader(self, **kwargs: Any) -> DataLoader:
        dataset: Any = [self.data]
        return DataLoader(dataset, collate_fn=_only, **kwargs)

    def train_dataloader(self) -> Any:
        return self._loader_of("train")

    def val_dataloader(self) -> Any:
        return self._loader_of("val")

    def test_dataloader(self) -> Any:
        return self._loader_of("test")

    def predict_dataloader(self) -> Any:
        return self._loader_of("pred")

    def __repr__(self) -> str:
        return self._shown(data=self.data, loader=self.loader)

    __str__ = __repr__

    def _set_inputs(self, **by_split: Sequence[Any]) -> None:
        for split, values in by_split.items():
            for name, value in zip(self._INPUTS, [*values, None], strict=True):
                setattr(self, f"input_{split}_{name}", value)
        others = [values[0] for split, values in by_split.items() if split in ("val", "test")]
        held_out = any(each is not None for each in others)
        if by_split["train"][0] is None and held_out and self.loader != "full":
            self._warn(
                f"There is no training split, so all {self._INPUTS[0]} are trained on, the "
                "validation and test ones too,"
            )

    def _loader_of(self, split: str) -> Any:
        self.prepare_data()  # Lightning calls that on one rank only.
        inputs = [getattr(self, f"input_{split}_{name}") for name in self._INPUTS]
        sampler = getattr(self, "graph_sampler" if split == "train" else "eval_graph_sampler", None)
        options = self.eval_loader_kwargs | {"shuffle": False}
        if split == "train":
            options = self.loader_kwargs | {"shuffle": self.train_shuffle}
        return self._for_this_rank(partial(self.dataloader, *inputs, sampler), options)

    def _whole(self, kwargs: Options) -> Options:
        fixed = {"batch_size": 1, "num_workers": 0, "pin_memory": False}
        for name, value in fixed.items():
            if kwargs.get(name, value) != value:
                self._warn(
                    f"Re-setting '{name}' to {value} (got '{kwargs[name]}') for loader='full'"
                )
        for name in ("sampler", "batch_sampler"):
            if kwargs.pop(name, None) is not None:
                self._warn(f"'{name}' option is not supported for loader='full'")
        return kwargs | fixed


def _only(graphs: list[Any]) -> Any:
    return copy.copy(graphs[0])


def _take(options: Options, sampler: type) -> Options:
    """Removes and returns the arguments that the sampler has."""
    names = inspect.signature(sampler).parameters
    return {name: options.pop(name) for name in list(options) if name in names}


def _changed(sampler: BaseSampler, changes: Options) -> BaseSampler:
    changed = copy.copy(sampler)
    for name, value in changes.items():
        if not hasattr(sampler, name):
            raise InputError(
                f"'{name}' cannot be changed in a sampler that is built already. Set "
                "eval_graph_sampler to another one."
            )
        setattr(changed, name, value)
    return changed
