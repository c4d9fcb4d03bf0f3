"""Results as the command line prints them."""

from collections.abc import Iterator, Mapping
from typing import Any

from jaxpath.report.wording import (
    METRIC_NAMES,
    OPERATING_POINTS,
    SELECTIONS,
    threshold_text,
    with_interval,
)


def metrics_summary(metrics: Mapping[str, Any]) -> str:
    return "\n".join(_lines(metrics))


def _lines(metrics: Mapping[str, Any]) -> Iterator[str]:
    test = metrics["test"]
    model = f"Epoch {metrics['epoch']}" if "epoch" in metrics else "The export"
    yield f"{model} on {test['n']:,} test tiles of {metrics['data']}, with 95% intervals:"
    for key, name in METRIC_NAMES.items():
        reason = test["undefined"].get(key, "")
        yield f"  {name:<18} {with_interval(test, key, 2)} {reason}".rstrip()
    for level in ("slide", "patient"):
        if (figures := metrics.get(level)) and figures["n"]:
            mixed = f"; {figures['mixed']:,} more mix classes" if figures["mixed"] else ""
            yield f"By {level} ({figures['n']:,}{mixed}): accuracy {_accuracy(figures)}"
    for key, aside in OPERATING_POINTS.items():
        if "threshold" in (point := test.get(key, {})):
            positive = metrics["scoring"]["positive"]
            yield (
                f"{positive} from a probability of {threshold_text(point['threshold'])}{aside}: "
                f"sensitivity {with_interval(point, 'sensitivity')}, "
                f"specificity {with_interval(point, 'specificity')}"
            )
    for selection, other in metrics["selections"].items():
        if other["epoch"] != metrics["epoch"]:
            when = f"At epoch {other['epoch']}, {SELECTIONS[selection]}"
            yield f"{when}: accuracy {_accuracy(other['test'])}"
    yield from metrics["cautions"]
    if metrics["leaky_split"]:
        yield "Leaky: the data was split by tile, whatever its patient, slide or copies."
    yield from (f"Leak: {leak['message']}" for leak in metrics["leaks"])
    if clean := metrics.get("test_leak_free"):
        yield f"On the {clean['n']:,} leak-free test tiles: accuracy {_accuracy(clean)}"


def _accuracy(figures: Mapping[str, Any]) -> str:
    return with_interval(figures, "accuracy", 2)
