"""For two classes: the threshold that reaches a sensitivity on validation data, and its result."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jaxpath.errors import UserError, unknown_name
from jaxpath.evaluation.intervals import share_interval
from jaxpath.evaluation.levels import Scored
from jaxpath.evaluation.metrics import Labels, Probabilities
from jaxpath.label_quality.assessment import assess

_NEGATIVE = re.compile(
    r"0|false|benign|healthy|normal|neg(ative)?|no|no[nt]?[ _-].+", re.IGNORECASE
)
SLIGHT_NOISE = 0.01


def positive_class(classes: Sequence[str], named: str | None) -> int | None:
    """The class that is `named`, or else the other one if one is called "normal" or the like."""
    if named is None:
        others = [index for index, name in enumerate(classes) if not _NEGATIVE.fullmatch(name)]
        return others[0] if len(classes) == 2 and len(others) == 1 else None
    if len(classes) != 2:
        raise UserError(f"--positive is for two classes, and the model has {len(classes)}.")
    if named not in classes:
        raise unknown_name("class", named, classes)
    return classes.index(named)


def probable_classes(
    logits: Probabilities, labels: Labels, trusted: Bool[np.ndarray, " tiles"]
) -> Probabilities | None:
    """The validation tiles' true classes as the noise model sees them, if it doubts their labels.

    A threshold that must catch mislabelled negatives too passes almost anything. But the hardest
    positives also look mislabelled, so this gives only a second opinion.
    """
    audit = assess(logits, labels) if len(labels) else None
    if not audit or (audit.rate or 0) < SLIGHT_NOISE:
        return None
    return np.where(trusted[:, None], np.eye(logits.shape[1])[labels], audit.posterior)


def threshold_for(
    scores: Float[np.ndarray, " n"], weights: Float[np.ndarray, " n"], sensitivity: float
) -> float:
    """The highest score that at least this share of the weight reaches."""
    order = np.argsort(-scores, kind="stable")
    caught = np.cumsum(weights[order])
    return float(scores[order[np.searchsorted(caught, (sensitivity - 1e-9) * caught[-1])]])


def operating_point(val: Scored, test: Scored, positive: int, sensitivity: float) -> dict[str, Any]:
    weights = val.truth[:, positive]
    if weights.sum() < 1:
        return {"undefined": "The validation data has no positive to choose a threshold on."}
    threshold = threshold_for(val.probs[:, positive], weights, sensitivity)
    point: dict[str, Any] = {"threshold": threshold, "validation_positives": round(weights.sum())}
    is_positive, is_called = test.labels == positive, test.probs[:, positive] >= threshold
    sides = {"sensitivity": is_positive, "specificity": ~is_positive, "precision": is_called}
    hits, intervals = is_called == is_positive, {}
    for name, side in sides.items():
        point[name] = float(hits[side].mean()) if side.any() else None
        if interval := share_interval(hits[side], test.units[side]):
            intervals[name] = list(interval)
    return point | {"intervals": intervals}
