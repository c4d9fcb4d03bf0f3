"""`evaluate`: restore a run's checkpoint and score it."""

import contextlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxpath.config.overrides import flatten, reading_settings
from jaxpath.data.prepare import (
    PreparedData,
    prepare_evaluation_data,
)
from jaxpath.data.sources.in_memory import Data, as_source
from jaxpath.data.sources.rows import make_rows
from jaxpath.devices import Devices
from jaxpath.errors import UserError
from jaxpath.evaluation.levels import Pooling
from jaxpath.evaluation.scorecard import Scoring
from jaxpath.workflows.load import Run, Trained, load
from jaxpath.workflows.predictor import Predictor
from jaxpath.workflows.reporting import require_room_for_report
from jaxpath.workflows.results import require_replaceable
from jaxpath.workflows.run_folder import (
    CONFIG_FILE,
    METRICS_FILE,
    PREDICTIONS_FILE,
    name_for,
    reopen_data,
    sole_writer,
    tiles_seen,
)
from jaxpath.workflows.scoring import score

logger = logging.getLogger(__name__)


def evaluate(
    run: Trained,
    data: Data | None = None,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    positive: str | None = None,
    sensitivity: float = Scoring.sensitivity,
    pooling: Pooling = Scoring.pooling,
    average_views: bool = False,
    shift_tiles: int = Scoring.shift_tiles,
) -> dict[str, Any]:
    """Score a model, write `metrics.json`, `predictions.csv` and a report, and return the metrics.

    `Scoring` explains the keyword arguments.

    Args:
        data: Other data to score. The run's own data, wherever it lies now, is recognised, and
            only its test split is scored.
        out: The folder for the results. By default it is the run's, or with other data or
            `average_views` a folder under the run's `evaluations/`.
        overrides: How to read `data`, by dotted key, such as `{"data.columns.label": "grade"}`.
    """
    trained, folder = load(run), None if out is None else Path(out).expanduser()
    scoring = Scoring(positive, sensitivity, pooling, average_views, shift_tiles)
    scoring.check(trained.model.classes)
    if data is None and overrides:
        raise UserError("Settings apply only with --data: a run's own data is read as in training.")
    Devices().announce()
    if not isinstance(trained, Run):
        if data is None or folder is None:
            raise UserError("An export holds no data and no results. Give both --data and --out.")
        return _score_into(
            folder, trained, _given_data(trained, as_source(data), overrides), scoring
        )

    is_home = (folder or trained.folder).resolve() == trained.folder.resolve()
    if data is None and is_home and not average_views:
        with sole_writer(trained.folder, "Give --out to write the results elsewhere."):
            require_replaceable(trained.folder / PREDICTIONS_FILE)
            return score(trained, _own_data(trained), trained.folder, scoring)
    source = "test" if data is None else as_source(data)
    prepared = _own_data(trained) if data is None else _given_data(trained, source, overrides)
    # Two hospitals' folders may well have one name.
    name = f"{name_for(source)}-{prepared.fingerprint[:8]}{'-averaged' * average_views}"
    return _score_into(folder or trained.folder / "evaluations" / name, trained, prepared, scoring)


def _score_into(
    folder: Path, trained: Run | Predictor, data: PreparedData, scoring: Scoring
) -> dict[str, Any]:
    if (folder / CONFIG_FILE).exists():
        raise UserError(f"{folder} holds a run, whose results would be lost. Choose another --out.")
    for name in (METRICS_FILE, PREDICTIONS_FILE):
        require_replaceable(folder / name)
    require_room_for_report(folder)
    metrics = score(trained, data, folder, scoring)
    logger.info("The results are in %s: see its report.html.", folder)
    return metrics


def _own_data(run: Run) -> PreparedData:
    try:
        return reopen_data(run.folder, run.record)
    except UserError as error:
        raise UserError(f"{error}\nIf the run's data has moved, name it with --data.") from error


def _given_data(
    trained: Run | Predictor, path: str, overrides: Mapping[str, Any] | None
) -> PreparedData:
    settings, seen = reading_settings(path, overrides), make_rows(path=[])
    if isinstance(trained, Run):
        changes = {key: settings[key.removeprefix("data.")] for key in flatten(overrides or {})}
        if not trained.record.differences(changes):
            with contextlib.suppress(UserError):
                return reopen_data(trained.folder, trained.record, settings)
        seen = tiles_seen(trained.folder)
    return prepare_evaluation_data(settings, trained.classes, trained.model.preprocessing, seen)
