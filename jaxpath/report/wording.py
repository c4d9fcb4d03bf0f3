"""What the metrics are called in print."""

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


def with_interval(figures: Mapping[str, Any], key: str, digits: int = 1) -> str:
    """A figure of metrics.json as a percentage: "91.2% [89.0, 93.1]", or "undefined"."""
    if figures[key] is None:
        return "undefined"
    ends = [f"{100 * end:.{digits}f}" for end in figures.get("intervals", {}).get(key, ())]
    return f"{figures[key]:.{digits}%}" + (f" [{', '.join(ends)}]" if ends else "")
