"""Ray's DDP strategy, with logged means that stay exact if ranks hold unequal numbers of nodes."""

from typing import Any

import torch
from ray.train.lightning import RayDDPStrategy


class ExactDDPStrategy(RayDDPStrategy):
    def reduce(self, tensor: Any, group: Any = None, reduce_op: Any = "mean") -> Any:
        # `self.log(..., sync_dist=True)` divides by the ranks' mean sample count, and Lightning
        # rounds that mean down because the counts are integers: 50 nodes on 3 ranks become 48.
        is_integer = isinstance(tensor, torch.Tensor) and not tensor.is_floating_point()
        if is_integer and reduce_op in ("mean", "avg"):
            tensor = tensor.to(torch.get_default_dtype())
        return super().reduce(tensor, group, reduce_op)
