"""Each task's settings, for the command line, which has to start without any heavy library."""

from raygraph.seams.settings import CommonSettings
from raygraph.tasks.labels.settings import DelaySettings, LabelSettings
from raygraph.tasks.links.settings import LinkSettings
from raygraph.tasks.recordings.settings import ForecastSettings

# Under the titles that the help gives them.
TASK_SETTINGS: dict[str, type[CommonSettings]] = {
    "predicting labels": LabelSettings,
    "predicting edges or targets in time": DelaySettings,
    "recommending, with --task link (--model lightgcn, sage or gat)": LinkSettings,
    "forecasting, with --signal": ForecastSettings,
}
