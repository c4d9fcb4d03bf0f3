"""What the metrics are called in print."""

import math
from collections.abc import Mapping
from typing import Any

METRIC_NAMES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "precision": "precision",
    "recall": "recall",
    "specificity": "specificity",
    "f1": "F1",
    "auroc": "AUROC",
}
SELECTIONS = {"last": "the last", "validation": "chosen on validation"}
LEVEL_NAMES = {"test": "tile", "slide": "slide", "patient": "patient"}
OPERATING_POINTS = {
    "operating_point": "",
    "operating_point_allowing_for_noise": ", allowing for wrong labels",
}


def threshold_text(threshold: float) -> str:
    """Rounded down, to three digits of its distance from 0 or from 1."""
    digits = 2 - math.floor(math.log10(max(min(threshold, 1 - threshold), 1e-13)))
    return f"{math.floor(threshold * 10**digits) / 10**digits:.{digits}f}"


def with_interval(figures: Mapping[str, Any], key: str, digits: int = 1) -> str:
    """A figure of metrics.json as a percentage: "91.2% [89.0, 93.1]", or "undefined"."""
    if figures[key] is None:
        return "undefined"
    ends = [f"{100 * end:.{digits}f}" for end in figures.get("intervals", {}).get(key, ())]
    return f"{figures[key]:.{digits}%}" + (f" [{', '.join(ends)}]" if ends else "")
