"""The figures of one model's predictions."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import sklearn.manifold
import sklearn.metrics
from jaxtyping import Float, Int
from matplotlib.figure import Figure

from jaxpath.evaluation.metrics import CONFIDENCE_BINS, Labels, Probabilities, confidence_bins
from jaxpath.report.figures import COLOURS, short

MOST_NAMED = 14  # Classes that a legend, or numbers in cells, can tell apart.
WORST_NAMED = 7
MOST_POINTS = 400  # Of a curve.
_LINE_COLOURS = COLOURS[:7]  # Yellow is too faint on white.


def confusion_matrix(counts: Int[np.ndarray, "classes classes"], classes: Sequence[str]) -> Figure:
    """Shaded by the share of each row."""
    names = [short(name) for name in classes]
    side, font = min(3.2 + 0.27 * len(names), 11), min(9, 560 / len(names))
    figure = Figure((side + 0.9, side), layout="constrained")
    axes = figure.subplots()
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    figure.colorbar(image, label="Share of the labelled class", shrink=0.7)
    axes.set_xticks(range(len(names)), names, rotation=90, fontsize=font)
    axes.set_yticks(range(len(names)), names, fontsize=font)
    axes.set(xlabel="Predicted", ylabel="Labelled")
    for (row, column), count in np.ndenumerate(counts) if len(names) <= MOST_NAMED else ():
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, f"{count:,}", color=colour, ha="center", va="center", fontsize=8)
    return figure


def ranking_curves(labels: Labels, probs: Probabilities, classes: Sequence[str]) -> Figure:
    """ROC and precision-recall, each class against the rest. Of many, only the worst are named."""
    figure = Figure((8.8, 3.4), layout="constrained")
    roc, precision_recall = figure.subplots(1, 2)
    areas = {k: sklearn.metrics.roc_auc_score(labels == k, probs[:, k]) for k in np.unique(labels)}
    is_many = len(areas) > MOST_NAMED
    named = sorted(areas, key=areas.__getitem__)[:WORST_NAMED] if is_many else list(areas)
    looks = dict(zip(named, itertools.product(("-", "--"), _LINE_COLOURS), strict=False))
    lines = {}
    for index, area in areas.items():
        dash, colour = looks.get(index, ("-", "0.85"))
        style: dict[str, Any] = {"ls": dash, "c": colour, "lw": 1.3, "zorder": 2 + (index in looks)}
        false, true, _ = sklearn.metrics.roc_curve(labels == index, probs[:, index])
        precision, recall, _ = sklearn.metrics.precision_recall_curve(
            labels == index, probs[:, index]
        )
        (line,) = roc.plot(*_thinned(false, true), **style)
        precision_recall.plot(*_thinned(recall, precision), drawstyle="steps-post", **style)
        if index in looks:
            lines[line] = f"{short(classes[index])} ({area:.3f})"
    roc.plot([0, 1], [0, 1], ":", c="0.5", lw=1)
    roc.set(xlabel="1 - specificity", ylabel="Sensitivity")
    precision_recall.set(xlabel="Recall", ylabel="Precision")
    for axes in (roc, precision_recall):
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        axes.grid()
    _legend(figure, lines, lines.values(), "Lowest AUROC" if is_many else "AUROC")
    return figure


def reliability(labels: Labels, probs: Probabilities) -> Figure:
    bins = confidence_bins(probs)
    counts = np.bincount(bins)
    filled = np.flatnonzero(counts)
    confidence, accuracy = (
        np.bincount(bins, values)[filled] / counts[filled]
        for values in (probs.max(1), probs.argmax(1) == labels)
    )
    figure = Figure((3.8, 4.2), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    top.plot([0, 1], [0, 1], ":", c="0.5", lw=1)
    top.plot(confidence, accuracy, "o-", c=COLOURS[0], markersize=4)
    top.set(ylabel="Accuracy", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    top.grid()
    width = 1 / CONFIDENCE_BINS
    bottom.bar((filled + 0.5) * width, counts[filled], 0.9 * width, color=COLOURS[5])
    bottom.set(xlabel="Confidence", ylabel="Tiles")
    return figure


def feature_scatter(
    features: Float[np.ndarray, "tiles width"], labels: Labels, classes: Sequence[str]
) -> Figure:
    """t-SNE, by label."""
    perplexity = min(30, (len(features) - 1) / 3)
    tsne = sklearn.manifold.TSNE(perplexity=perplexity, max_iter=500, random_state=0)
    points = tsne.fit_transform(features)
    figure = Figure((5.6, 4.2), layout="constrained")
    axes = figure.subplots()
    looks = itertools.cycle(itertools.product("o^sDvP", _LINE_COLOURS))
    clouds = {
        axes.plot(*points[labels == index].T, marker, c=colour, ms=3.5, mew=0)[0]: classes[index]
        for index, (marker, colour) in zip(np.unique(labels), looks, strict=False)
    }
    axes.set(xticks=[], yticks=[])
    if len(clouds) <= MOST_NAMED:
        _legend(figure, clouds, map(short, clouds.values()), "Label")
    return figure


def _thinned(*coordinates: Float[np.ndarray, " points"]) -> list[Float[np.ndarray, " fewer"]]:
    kept = np.unique(np.linspace(0, len(coordinates[0]) - 1, MOST_POINTS).round().astype(int))
    return [each[kept] for each in coordinates]


def _legend(figure: Figure, handles: Iterable[Any], names: Iterable[str], title: str) -> None:
    figure.legend(list(handles), list(names), loc="outside right upper", title=title, frameon=False)
