"""A trained model on a test split: `metrics.json`, `predictions.csv` and the report."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxpath import cluster
from jaxpath.atomic import write_json
from jaxpath.data.corrections import BEFORE_REVIEW
from jaxpath.data.prepare import PreparedData, split_rows
from jaxpath.data.sources.tables import read_table, write_table
from jaxpath.data.tiles import Tiles
from jaxpath.errors import UserError
from jaxpath.evaluation import perturbation
from jaxpath.evaluation.inference import Results
from jaxpath.evaluation.levels import Scored
from jaxpath.evaluation.metrics import classification_metrics
from jaxpath.evaluation.operating_point import probable_classes
from jaxpath.evaluation.scorecard import Scoring, Validation, scorecard, with_intervals
from jaxpath.progress import progress
from jaxpath.workflows import reporting
from jaxpath.workflows.load import Run
from jaxpath.workflows.predictor import Predictor
from jaxpath.workflows.results import prediction_table, probabilities
from jaxpath.workflows.run_folder import METRICS_FILE, PREDICTIONS_FILE, SPLITS_FILE, reopen_data

UNCHECKED = "An export does not list its training tiles, so overlap with them was not checked."


def score(
    trained: Run | Predictor,
    data: PreparedData,
    out: Path,
    scoring: Scoring,
) -> dict[str, Any]:
    """Score the test split of `data`, and write the results in `out`."""
    model, tiles = trained.model, data.tiles("test")
    probs = probabilities(_logits(model, tiles, scoring))
    test = Scored(split_rows(data.rows, "test"), np.eye(len(model.classes))[tiles.labels], probs)
    metrics = scorecard(test, _validation(trained, scoring, data), model.classes, scoring)
    if isinstance(trained, Run):
        selections = _selections(trained, tiles, test, scoring)
        metrics |= {"epoch": trained.selected.epoch, "selections": selections, "cautions": []}
    else:
        metrics |= {"selections": {}, "cautions": [UNCHECKED]}
    metrics |= {
        "shifts": _shifts(model, tiles.sample(scoring.shift_tiles)),
        "data": data.description,
        "leaky_split": data.leaky_split,
        "leaks": [{"kind": leak.kind, "message": leak.message} for leak in data.leaks],
    }
    metrics["cautions"] += model.warn_of_scale(data.tile_size, data.microns_per_pixel)
    if not data.leak_free_test.all():
        metrics["test_leak_free"] = with_intervals(test.where(data.leak_free_test), model.classes)

    def write() -> None:
        table = prediction_table(tiles.paths, test.rows["label"], probs, model.classes)
        write_table(table, out / PREDICTIONS_FILE)
        reporting.report(trained, data, metrics, test, out)
        write_json(out / METRICS_FILE, metrics)  # Last, since it marks a run as finished.

    cluster.by_leader(write)
    return metrics


def _logits(model: Predictor, tiles: Tiles, scoring: Scoring) -> Results:
    views = perturbation.VIEWS if scoring.average_views else 1
    with progress("Evaluating", views * len(tiles)) as advance:
        if scoring.average_views:
            return perturbation.mean_over_views(model.inference(), tiles, advance)
        return model.inference().on_tiles(tiles, advance)


def _selections(run: Run, tiles: Tiles, test: Scored, scoring: Scoring) -> dict[str, Any]:
    def figures(name: Any) -> dict[str, Any]:
        snapshot, probs = run.snapshots[name], test.probs
        if snapshot.epoch != run.selected.epoch:
            probs = probabilities(_logits(run.model_at(snapshot), tiles, scoring))
        scores = classification_metrics(tiles.labels, probs, run.classes)
        return {"epoch": snapshot.epoch, "test": scores}

    return {name: figures(name) for name in run.snapshots}


def _validation(trained: Run | Predictor, scoring: Scoring, data: PreparedData) -> Validation | str:
    """The validation tiles as the model scores them, or why they give no threshold."""
    if not isinstance(trained, Run):
        return "An export has no validation tiles to choose a threshold on. Evaluate its run."
    if (logits := trained.selected.val_logits) is None or len(trained.classes) != 2:
        return "The run has no validation tiles to choose a threshold on."
    if scoring.average_views:
        try:
            if not len(data.tiles("val")):
                data = reopen_data(trained.folder, trained.record)
        except UserError:
            return "With --average-views a threshold needs the run's own data, which has moved."
        logits = _logits(trained.model, data.tiles("val"), scoring)
    rows = split_rows(read_table(trained.folder / SPLITS_FILE), "val")
    trusted = rows.reindex(columns=[BEFORE_REVIEW], fill_value="")[BEFORE_REVIEW].to_numpy() != ""
    labels = pd.Index(trained.classes).get_indexer(pd.Index(rows["label"]))
    tiles = Scored(rows, np.eye(2)[labels], probabilities(logits))
    return Validation(tiles, probable_classes(logits, labels, trusted))


def _shifts(model: Predictor, tiles: Tiles) -> dict[str, Any]:
    if not len(tiles):
        return {}
    shifts, inference = perturbation.shifts(model.preprocessing.channels), model.inference()
    with progress("Restaining and blurring", len(shifts) * len(tiles)) as advance:
        accuracy = {
            name: float(
                np.mean(inference.on_tiles(tiles, advance, shift).argmax(1) == tiles.labels)
            )
            for name, shift in shifts.items()
        }
    return {"n": len(tiles), "accuracy": accuracy}
