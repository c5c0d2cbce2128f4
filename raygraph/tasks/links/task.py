"""The task of ranking, for each source, the destinations that it will link to."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from raygraph.batching.held_out import predicted_type
from raygraph.batching.settings import Batching, Neighbors, WholeGraph
from raygraph.errors import InputError, require_choice
from raygraph.importing.options import NONE
from raygraph.inference.writing import Rows
from raygraph.metrics import Metrics
from raygraph.models.choice import model_of
from raygraph.models.settings import STOCK_MODELS, StockSettings
from raygraph.models.signature import Signature
from raygraph.progress import counted
from raygraph.runtime.settings import Placement
from raygraph.runtime.workers import Workers
from raygraph.seams.learner import Fitted
from raygraph.seams.settings import GraphSettings, Request
from raygraph.seams.task import Encoder, Prepared, Space, Task
from raygraph.settings import Flags, among, flags_of
from raygraph.spelling import as_flag
from raygraph.store.graph import GraphStore
from raygraph.store.job import RECOMMENDATIONS
from raygraph.store.run import RunRecord
from raygraph.store.tasks import LINK
from raygraph.tasks.links import choices
from raygraph.tasks.links.evaluation import described_rankings
from raygraph.tasks.links.prepared import prepared_links
from raygraph.tasks.links.rows import link_rows
from raygraph.tasks.links.scorer import LinkScorer
from raygraph.tasks.links.settings import RANKING_METRICS, LinkSettings

if TYPE_CHECKING:
    from raygraph.models.base import Model
    from raygraph.tasks.links.head import LinkHead

_STORED_WITH_FIT = ("seed", "metric")


@dataclass(frozen=True, kw_only=True)
class LinkTask(Task):
    """The signature's `node_type` is that of the sources, and its outputs are a node's vector."""

    name = LINK
    title = f"--task {LINK}"
    settings_type = LinkSettings
    models: ClassVar = {
        "lightgcn": STOCK_MODELS["lightgcn"],
        "sage": StockSettings(kind="sage", layers=2, hidden=64, dropout=0.1),
        "gat": StockSettings(kind="gat", layers=2, hidden=64, dropout=0.1),
    }
    batchings = (Neighbors, WholeGraph)
    defining = ("task", "edge_type", "edge_split", "edge_time")
    searchable = ("temperature", "negatives")
    refuses = ("plans", "row_cache_bytes")
    output, unit = RECOMMENDATIONS, "rows"

    settings: LinkSettings

    @classmethod
    def check_flags(cls, flags: Flags) -> None:
        super().check_flags(flags)
        require_choice("For a link task, --metric", flags.get("metric", "recall"), RANKING_METRICS)

    @classmethod
    def import_options(cls, flags: Flags) -> Flags:
        """Encoders are fitted on the rows that the held-out shares leave."""
        return {"task": LINK} | ({"split_shares": flags["holdout"]} if "holdout" in flags else {})

    @classmethod
    def of(cls, store: GraphStore, flags: Flags, workers: int) -> Self:
        if store.asked is not None:
            what = store.asked if store.has_targets else f"labelled {store.asked}"
            raise InputError(
                f"--task link does not go with a graph that has {what}. Import it with --task "
                "link, and without any."
            )
        edges, model = predicted_type(store, flags.get("edge_type")), model_of(flags, cls.models)
        settings = replace(
            LinkSettings._among(flags),
            key=edges.key,
            edge_split=choices.split_column(edges, flags.get("edge_split")),
            edge_time=choices.time_column(store, edges, flags.get("edge_time")),
        )
        inputs = choices.link_inputs(store, GraphSettings._among(flags).node_features)
        batching = choices.default_batching(store, edges, model, flags, workers)
        return cls(
            signature=Signature.of(store, inputs, edges.src, choices.width_of(model)),
            batching=cls.batching_of({**batching, **flags}),
            fingerprint=store.fingerprint,
            settings=settings,
        )

    @classmethod
    def stored(cls, record: RunRecord) -> Self:
        settings = LinkSettings(**record.problem["links"], **among(record.fit, _STORED_WITH_FIT))
        return cls(**cls._stored_fields(record), settings=settings)

    def entries(self) -> dict[str, Any]:
        entries = super().entries()
        links = {k: v for k, v in asdict(self.settings).items() if k not in _STORED_WITH_FIT}
        entries["problem"] |= {"task": LINK, "links": links}
        return entries

    def flags(self) -> dict[str, Any]:
        flags = super().flags() | {"task": LINK} | flags_of(self.settings)
        return flags | {name: flags[name] or NONE for name in ("edge_split", "edge_time")}

    @classmethod
    def search_space(cls, store: GraphStore, flags: Flags) -> Space:
        sizes: Space = {"layers": [1, 2, 3, 4], "hidden": [32, 64, 128]}
        return {**sizes, "lr": (0.002, 0.03), "temperature": (0.05, 0.4)}

    def fit_defaults(self, store: GraphStore, workers: int) -> Flags:
        return {"epochs": 20, "patience": 6, "weight_decay": 0.0, "metric": "recall"}

    def head(self) -> "LinkHead":
        from raygraph.tasks.links.head import LinkHead

        return LinkHead(self.settings.temperature)

    def network(self, encoder: Encoder) -> "Model":
        from raygraph.tasks.links.model import LinkModel

        return LinkModel(self.signature, self.head(), encoder)

    def prepare(
        self,
        store: GraphStore,
        workers: Workers,
        placement: Placement,
        batchings: Sequence[Batching] = (),
        *,
        is_resumed: bool = False,
    ) -> AbstractContextManager[Prepared]:
        return prepared_links(self, store, workers, placement, is_resumed=is_resumed)

    @classmethod
    def request(cls, **options: Any) -> Request:
        if options:
            raise InputError(
                "With --task link, run writes recommendations, which take no "
                f"{as_flag(next(iter(options)))}."
            )
        return Request(recommends=True)

    def check_request(self, request: Request) -> None:
        plain = Request(pairs=request.pairs, embeddings=request.embeddings)
        is_plain = request.nodes is None and flags_of(request) == flags_of(plain)
        if not request.recommends and (
            not is_plain or request.embeddings != (request.pairs is None)
        ):
            raise InputError(
                "For a link run, predict takes either --pairs or --embeddings. `raygraph "
                "recommend` writes the top k."
            )

    def key_of(self, request: Request) -> list[Any] | None:
        is_for_all = request.recommends and request.nodes is None
        return [f"top {request.top or self.settings.top}"] if is_for_all else None

    def rows(self, fitted: Fitted, request: Request, placement: Placement) -> Rows:
        return link_rows(self.settings, fitted, request, placement)

    def scorer(self, fitted: Fitted) -> LinkScorer:
        return LinkScorer(self.settings, fitted)

    def described_rows(self, request: Request, count: int) -> str:
        return counted(count, "recommendation" if request.recommends else "row")

    def described_metrics(self, metrics: Metrics) -> list[str]:
        return described_rankings(metrics)
