"""`compare`: tabulate and plot finished runs, from their result files alone."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxpath.atomic import write_text
from jaxpath.data.problems import counted
from jaxpath.data.sources.tables import write_table
from jaxpath.errors import UserError, unknown_name
from jaxpath.evaluation.comparison import Comparison, compare_runs
from jaxpath.evaluation.pooling import NOISE_RATE, VARIANT, matches
from jaxpath.evaluation.summary import Summary
from jaxpath.report.curves import learning_curves, noise_curves
from jaxpath.report.figures import save_figure
from jaxpath.report.tables import FORMATS
from jaxpath.workflows.predictor import Paths, listed
from jaxpath.workflows.run_folder import CONFIG_FILE
from jaxpath.workflows.summaries import cell_record, is_record, read_record, summarise
from jaxpath.workflows.sweep_folder import planned_cells

_TABLE, _LEARNING, _NOISE = "comparison", "learning_curves", "noise_curves"
_OUR_COLUMNS = b",baseline,gain,gain_low,gain_high,"
_CSV_ENDING = b",seconds,loss,val_loss,leaky"


def compare(
    runs: Paths,
    out: str | Path | None = None,
    *,
    baseline: str | None = None,
    metric: str = "accuracy",
    also: Sequence[str] = (),
    where: Mapping[str, Sequence[Any]] | None = None,
) -> Comparison:
    """Pool runs over seeds and folds into a row for each recipe.

    Args:
        runs: Run folders, records, and folders of either, such as a sweep's.
        out: A folder for the table in every format, and the figures.
        baseline: A value of a label column, or `KEY=VALUE`. By default the first row's.
        metric: "accuracy" or "balanced_accuracy", which gets the intervals and differences.
        also: Further metrics, such as "auroc".
        where: Keep only the runs with one of the listed values, by dotted key or "variant".
    """
    found: list[Summary] = []
    unfinished: set[str] = set()
    finished: set[str] = set()
    for path in (Path(each).expanduser() for each in listed(runs)):
        members = _read(path)
        found += filter(None, members.values())
        unfinished |= {name for name, summary in members.items() if not summary}
        finished |= {name for name, summary in members.items() if summary}
    comparison = compare_runs(_selected(found, where or {}), baseline, metric, also)
    if missing := unfinished - finished:
        total = counted(len(missing | finished), "run")
        note = f"Unfinished, and so left out: {len(missing)} of {total}."
        comparison = dataclasses.replace(comparison, notes=[*comparison.notes, note])
    if out is not None:
        _write(comparison, Path(out).expanduser())
    return comparison


def _read(path: Path) -> dict[str, Summary | None]:
    """The runs at `path` by name, in a sweep's order, with None for the unfinished."""
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if path.is_file():
        return {path.stem: read_record(path)}
    if (path / CONFIG_FILE).exists():
        if summary := cell_record(path) or summarise(path):
            return {path.name: summary}
        raise UserError(f"The run in {path} is unfinished. Resume it, or leave it out.")
    members: dict[str, Summary | None] = dict.fromkeys(planned_cells(path))
    for entry in sorted(path.glob("[!.]*")):
        if (entry / CONFIG_FILE).exists():
            is_cell = entry.name in members
            members[entry.name] = cell_record(entry) or (None if is_cell else summarise(entry))
        elif entry.suffix == ".json" and is_record(entry):
            members[entry.stem] = read_record(entry)
    if not any(members.values()):
        raise UserError(f"{path} is not a run folder, and holds no finished runs or records.")
    return members


def _selected(runs: Sequence[Summary], where: Mapping[str, Sequence[Any]]) -> Sequence[Summary]:
    for key, wanted in where.items():
        settings = [{**run.settings, VARIANT: run.variant} for run in runs]
        if not any(key in each for each in settings):
            raise unknown_name("setting", key, {name for each in settings for name in each})
        values = wanted if isinstance(wanted, list | tuple) else [wanted]
        keep = [key in s and any(matches(s[key], value) for value in values) for s in settings]
        runs = [run for run, kept in zip(runs, keep, strict=True) if kept]
        if not runs:
            raise UserError(f"No run is left with {key}={' or '.join(map(str, values))}.")
    if not runs:
        raise UserError("There are no runs to compare.")
    for run in runs:
        if not len(run.labels):
            raise UserError(
                f"{run.source} has no test results: it is a pretrained encoder, or has no test "
                "split. Leave it out."
            )
    return runs


def _write(comparison: Comparison, out: Path) -> None:
    csv = out / f"{_TABLE}.csv"
    tables = {kind: csv.with_suffix(f".{kind}") for kind in FORMATS}
    figures = [out / f"{stem}.{kind}" for stem in (_LEARNING, _NOISE) for kind in ("png", "pdf")]
    earlier = [path for path in (csv, *tables.values(), *figures) if path.exists()]
    header = csv.read_bytes().splitlines()[:1] if csv.exists() else []
    if earlier and not any(_OUR_COLUMNS in line and line.endswith(_CSV_ENDING) for line in header):
        raise UserError(f"{earlier[0]} is not from an earlier comparison. Choose another --out.")

    write_table(comparison.table, csv)
    for kind, path in tables.items():
        write_text(path, FORMATS[kind](comparison) + "\n")
    save_figure(learning_curves(comparison), out / _LEARNING)
    if NOISE_RATE in comparison.keys:
        save_figure(noise_curves(comparison), out / _NOISE)
    else:
        for stale in (path for path in earlier if path.stem == _NOISE):
            stale.unlink()
