"""report.html, its form for sharing, and its figures as files."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import UInt8
from matplotlib.figure import Figure

from jaxpath.atomic import write_text
from jaxpath.evaluation.levels import Scored
from jaxpath.evaluation.saliency import Explanation
from jaxpath.report import charts, training_curves, wording
from jaxpath.report.figures import house_style, save_figure, short
from jaxpath.report.pages import data_url, tile_url, write_page
from jaxpath.report.tile_rows import Images, tile_rows, with_heat

REPORT_FILE, SHAREABLE_FILE, FIGURE_FOLDER = "report.html", "report_shareable.html", "figures"
OWN_MARK = ".jaxpath"
FIGURES = (
    *("learning_curves", "diagnostics", "augmentation", "reconstructions", "confusion_matrix"),
    *("reliability", "roc_and_precision_recall", "tsne", "grad_cam", "errors"),
)
TILES_IN_A_ROW, MOST_ERRORS = 8, 24
FEWEST_TO_SCATTER = 10


@dataclasses.dataclass(frozen=True)
class Examples:
    """Test tiles to show: a random sample of `sampled`, and then the most confident errors."""

    scored: Scored
    images: UInt8[np.ndarray, "tiles side side channels"]
    explanation: Explanation
    sampled: int


@dataclasses.dataclass(frozen=True)
class Evidence:
    """What a report shows. A run that only pretrains has no `test`, and an export no `history`.

    Attributes:
        facts: About the model and its data, by name; `private` ones may name files or people.
        rows: The data's rows, as in splits.csv.
        galleries: By figure name, rows of images by title.
    """

    classes: Sequence[str]
    facts: Mapping[str, str]
    private: Mapping[str, str]
    rows: pd.DataFrame
    metrics: Mapping[str, Any]
    history: Sequence[Mapping[str, Any]]
    galleries: Mapping[str, Mapping[str, Images]]
    test: Scored | None = None
    examples: Examples | None = None


def write_report(evidence: Evidence, folder: Path) -> None:
    pictures = {}
    write_text(folder / FIGURE_FOLDER / OWN_MARK, "")
    for name in FIGURES:  # An earlier report's, which this one may lack.
        for kind in ("png", "pdf"):
            (folder / FIGURE_FOLDER / f"{name}.{kind}").unlink(missing_ok=True)
    with house_style():
        for name, figure in _figures(evidence):
            if figure:
                save_figure(figure, folder / FIGURE_FOLDER / name)
                png = (folder / FIGURE_FOLDER / f"{name}.png").read_bytes()
                pictures[name] = {"url": data_url(png, "png"), "inches": figure.get_figwidth()}
    context = vars(evidence) | {
        "pictures": pictures,
        "splits": _split_summary(evidence.rows),
        "errors": _errors(evidence.examples, evidence.classes) if evidence.examples else [],
        "wording": wording,
    }
    write_page(folder / SHAREABLE_FILE, "report.html", **context, shareable=True)
    write_page(folder / REPORT_FILE, "report.html", **context, shareable=False)


def _figures(evidence: Evidence) -> Iterator[tuple[str, Figure | None]]:
    classes, test, examples = evidence.classes, evidence.test, evidence.examples
    yield "learning_curves", training_curves.learning_curves(evidence.history)
    yield "diagnostics", training_curves.diagnostics(evidence.history)
    for name, rows in evidence.galleries.items():
        yield name, tile_rows(rows)
    if not (test and examples):
        return
    counts = np.array(evidence.metrics["test"]["confusion_matrix"])
    yield "confusion_matrix", charts.confusion_matrix(counts, classes)
    yield "reliability", charts.reliability(test.labels, test.probs)
    if np.ptp(test.labels):
        yield "roc_and_precision_recall", charts.ranking_curves(test.labels, test.probs, classes)
    features, labels = (
        each[: examples.sampled] for each in (examples.explanation.features, examples.scored.labels)
    )
    if len(features) >= FEWEST_TO_SCATTER and np.ptp(features, axis=0).any():
        yield "tsne", charts.feature_scatter(features, labels, classes)
    class_by_class = pd.Series(labels).groupby(labels).cumcount().argsort(kind="stable").to_numpy()
    yield "grad_cam", _explained(examples, class_by_class, classes)
    yield "errors", _explained(examples, np.arange(examples.sampled, len(examples.images)), classes)


def _explained(examples: Examples, order: np.ndarray, classes: Sequence[str]) -> Figure | None:
    shown = order[:TILES_IN_A_ROW]
    if not len(shown):
        return None
    labels, probs = examples.scored.labels[shown], examples.scored.probs[shown]
    captions = [
        f"{short(classes[label], 16)}\n→ {short(classes[each.argmax()], 16)}\n{each.max():.0%}"
        for label, each in zip(labels, probs, strict=True)
    ]
    images = examples.images[shown] / 255
    heated = with_heat(images, examples.explanation.maps[shown])
    return tile_rows({"Tile": images, "Grad-CAM": heated}, captions)


def _errors(examples: Examples, classes: Sequence[str]) -> list[dict[str, Any]]:
    scored = examples.scored
    return [
        {
            "url": tile_url(examples.images[position]),
            "path": scored.rows["path"].iloc[position],
            "label": classes[scored.labels[position]],
            "prediction": classes[scored.probs[position].argmax()],
            "confidence": scored.probs[position].max(),
        }
        for position in range(examples.sampled, len(examples.images))
    ]


def _split_summary(rows: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """By split: its numbers of tiles and groups, and its tiles by class."""
    summary = {}
    for split in ("train", "val", "test"):
        if len(own := rows[rows["split"] == split]):
            groups = [name for name in ("slide", "patient", "site") if name in own]
            counts = {f"{name}s": own[name][own[name] != ""].nunique() for name in groups}
            classes = own["label"].value_counts().to_dict()
            summary[split] = {"counts": {"tiles": len(own), **counts}, "classes": classes}
    return summary
