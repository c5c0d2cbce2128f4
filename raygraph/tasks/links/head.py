"""A pair's score, and the link task's loss and metrics."""

from torch import Tensor
from torch.nn.functional import normalize

from raygraph.metrics import Metrics
from raygraph.models.heads import Head
from raygraph.tasks.links.settings import RANKING_METRICS

_WEIGHT_OF_POPULARITY = 0.7


def prior(popularity: Tensor) -> Tensor:
    """What a destination's popularity adds to its scores."""
    return _WEIGHT_OF_POPULARITY * popularity.log1p()


class LinkHead(Head):
    def __init__(self, temperature: float) -> None:
        super().__init__()
        self.temperature = temperature

    def softmax_loss(self, src: Tensor, dst: Tensor, offsets: Tensor) -> Tensor:
        """Of each link among itself and the negatives, which follow the links' own in `dst`.

        `offsets` has each destination's prior, less the log of its chance of being drawn. Without
        that correction, the model would learn to hold against a node that it is drawn often.
        """
        count, offsets = len(src), offsets - offsets.max()
        src, dst = normalize(src.float()) / self.temperature, normalize(dst.float())
        own = (src * dst[:count]).sum(1) + offsets[:count]
        # Cosines are bounded, so this needs none of `logsumexp`'s passes.
        others = (src @ dst[count:].T).float().exp_() @ offsets[count:].exp()
        return ((own.exp() + others.float()).log() - own).mean()

    def summary(self, split: str, sums: Tensor) -> Metrics:
        """Training sums its loss over links, and other splits `RANKING_METRICS` over sources."""
        names, noun = (("loss",), "links") if split == "train" else (RANKING_METRICS, "sources")
        means = zip(names, (sums[:-1] / sums[-1]).tolist(), strict=True)
        return {f"{split}_{name}": mean for name, mean in means} | {
            f"{split}_{noun}": int(sums[-1])
        }
