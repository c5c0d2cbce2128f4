"""What a user can choose about a forecast."""

from dataclasses import dataclass

from raygraph.seams.settings import CommonSettings
from raygraph.settings import Takes, setting


@dataclass(frozen=True, kw_only=True)
class ForecastSettings(CommonSettings):
    horizon: str | None = setting(
        None,
        Takes({"metavar": "H"}, lambda _, length: str(length)),
        "how far ahead: a number of steps, or a length such as 15min",
    )
