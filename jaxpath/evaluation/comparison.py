"""The figures of a comparison, and what its reader must be told."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxpath.data.problems import counted, some_of
from jaxpath.errors import UserError, unknown_name
from jaxpath.evaluation.bootstrap import Estimate, estimate_accuracies
from jaxpath.evaluation.pooling import VARIANT, Row, label_keys, matches, pool, shown, varying_keys
from jaxpath.evaluation.summary import Summary
from jaxpath.methods import METHODS

# The metrics that predictions alone determine, tile by tile, and that so get intervals.
MAIN_METRICS = ("accuracy", "balanced_accuracy")
METRICS = (*MAIN_METRICS, "precision", "recall", "specificity", "f1", "auroc")


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison:
    """Recipes side by side.

    Attributes:
        table: A line for each of `rows`, with the columns that docs/sweeps.md lists.
        keys: The settings that label the rows: the table's first columns.
        metric: The metric that has intervals and differences.
        also: Further metrics in the table.
        notes: Sentences that belong under the table.
    """

    table: pd.DataFrame
    rows: Sequence[Row]
    keys: Sequence[str]
    metric: str
    also: Sequence[str]
    notes: Sequence[str]


def compare_runs(
    runs: Sequence[Summary], baseline: str | None, metric: str, also: Sequence[str]
) -> Comparison:
    for name, known in [(metric, MAIN_METRICS), *((name, METRICS) for name in also)]:
        if name not in known:
            raise unknown_name("metric", name, known)
    also = [name for name in dict.fromkeys(also) if name != metric]
    rows, left_out = pool(runs)
    keys = label_keys(rows)
    baselines = _baselines(rows, keys, baseline)
    estimates, scope = _estimate(rows, metric)

    lines = []
    for row, estimate in estimates.items():
        line: dict[str, Any] = {key: row.settings.get(key) for key in keys}
        line["seeds"] = len(row.replicates)
        line |= _spread(metric, list(estimate.by_seed.values()))
        line["low"], line["high"] = estimate.interval()
        line |= {"baseline": "", **dict.fromkeys(("gain", "gain_low", "gain_high"), np.nan)}
        if other := baselines.get(row):
            line |= {"baseline": other.label(keys), "gain": estimate.mean - estimates[other].mean}
            line["gain_low"], line["gain_high"] = estimate.interval_over(estimates[other])
        lines.append(line | _other_figures(row, metric, also))
    notes = [scope, *_notes(rows, keys, baselines, left_out)]
    return Comparison(pd.DataFrame(lines), rows, keys, metric, also, notes)


def _estimate(rows: Sequence[Row], metric: str) -> tuple[dict[Row, Estimate], str]:
    """Each row's estimate from its folds' predictions joined, and a sentence on what it covers."""
    folds = next(iter(rows[0].replicates.values()))
    labels = np.concatenate([run.labels for run in folds])
    groups = np.concatenate([run.groups * len(folds) + n for n, run in enumerate(folds)])
    hits: list[Any] = [
        {
            seeds: np.concatenate([run.predictions == run.labels for run in runs])
            for seeds, runs in row.replicates.items()
        }
        for row in rows
    ]
    strata = labels if metric == "balanced_accuracy" else np.zeros_like(labels)
    count, wanted = len(np.unique(groups)), folds[0].settings["data.split.folds"]
    scope = counted(len(labels), "test tile")
    scope += f" in {counted(count, 'group')}" if count < len(labels) else ""
    scope += f", from {len(folds)} of {wanted} folds" if wanted else ""
    scope += ". Percentages are mean ± SD over seeds. "
    if count == 1:
        scope += "One group gives no interval."
    else:
        scope += f"Intervals cover the choice of {'groups' if count < len(labels) else 'tiles'}"
        scope += " and seeds." if any(len(row.replicates) > 1 for row in rows) else "."
    return dict(zip(rows, estimate_accuracies(hits, strata, groups), strict=True)), scope


def _other_figures(row: Row, metric: str, also: Sequence[str]) -> dict[str, Any]:
    def over_folds(runs: Sequence[Summary], epoch: str, name: str) -> float:
        scores = np.array([run.scores.get(epoch, {}).get(name) for run in runs], float)
        return float(np.average(scores, weights=[len(run.labels) for run in runs]))

    columns = {epoch: (epoch, metric) for epoch in ("last", "validation")}
    columns |= {name: ("chosen", name) for name in also}
    figures: dict[str, Any] = {}
    for column, score in columns.items():
        figures |= _spread(column, [over_folds(runs, *score) for runs in row.replicates.values()])
    seconds = sum(sum(run.history["seconds"]) for run in row.runs)
    figures["seconds"] = seconds / len(row.replicates)
    for name in ("loss", "val_loss"):
        finals = [run.history.get(name, [None])[-1] for run in row.runs]
        figures[name] = np.array(finals, float).mean()
    return figures | {"leaky": any(run.leaky for run in row.runs)}


def _spread(name: str, scores: Sequence[float]) -> dict[str, Any]:
    deviation = np.std(scores, ddof=1) if len(scores) > 1 else np.nan
    return {name: np.mean(scores), f"{name}_sd": deviation}


def _baselines(rows: Sequence[Row], keys: Sequence[str], wanted: str | None) -> dict[Row, Row]:
    """For each row, the one that has the wanted value and was trained under the same conditions."""
    key, value = _baseline_setting(rows, keys, wanted)
    candidates = [row for row in rows if matches(row.settings.get(key), value)]
    conditions = {*varying_keys(candidates), *(each for each in keys if each.startswith("data."))}
    shared = [each for each in keys if each in conditions - {key}]
    by_conditions = {row.label(shared): row for row in reversed(candidates)}
    pairs = {row: by_conditions.get(row.label(shared)) for row in rows if row not in candidates}
    return {row: other for row, other in pairs.items() if other}


def _baseline_setting(
    rows: Sequence[Row], keys: Sequence[str], wanted: str | None
) -> tuple[str, Any]:
    if wanted is None:
        return keys[0], rows[0].settings.get(keys[0])
    named_key, _, named_value = wanted.partition("=")
    for key, value in [*((key, wanted) for key in keys), (named_key, named_value)]:
        if any(key in row.settings and matches(row.settings[key], value) for row in rows):
            return key, value
    values = dict.fromkeys(shown(row.settings.get(keys[0])) for row in rows)
    raise UserError(
        f"No row matches the baseline {wanted!r}. Give KEY=VALUE, or one of: {some_of(values, 12)}."
    )


def _notes(
    rows: Sequence[Row],
    keys: Sequence[str],
    baselines: Mapping[Row, Row],
    left_out: Sequence[Summary],
) -> Iterator[str]:
    if others := list(dict.fromkeys(baselines.values())):
        differing = [key for key in keys if key in varying_keys(others)]
        name = others[0].label(key for key in keys if key not in differing)
        same = f" at the same {', '.join(differing)}" if differing else ""
        yield f"Gains are paired differences from {name}{same}."
    counts = sorted({len(row.replicates) for row in rows})
    if len(counts) > 1:
        yield f"Rows have unequal numbers of seeds, from {counts[0]} to {counts[-1]}."
    if counts[0] == 1:
        yield "With one seed, an interval leaves out how much the result varies from seed to seed."
    if left_out:
        yield f"Left out, as their seed lacks a fold: {counted(len(left_out), 'run')}."
    if VARIANT not in keys and (hidden := [key for key in varying_keys(rows) if key not in keys]):
        yield f"Rows also differ in {some_of(hidden, 8)}."
    if told := [row.label(keys) for row in rows if _is_told_the_rate(row.settings)]:
        yield f"Given a noise rate by their settings: {'; '.join(told)}."
    if any(run.leaky for row in rows for run in row.runs):
        yield "† Leaky: test tiles may share patients, slides or copies with the training tiles."


def _is_told_the_rate(settings: Mapping[str, Any]) -> bool:
    method = METHODS.get(settings["method.name"])
    is_given = settings.get("train.assumed_noise_rate") is not None
    return is_given and (method is None or method().needs_noise_rate)
