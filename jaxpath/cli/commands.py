"""Each command: a call of the Python API, which returns what to print."""

import collections
import gc
import shlex
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jaxpath
from jaxpath.cli.summary import metrics_summary
from jaxpath.config.overrides import configure_data
from jaxpath.errors import UserError

_SLIDE_OPTIONS = ("slide_microns_per_pixel", "least_tissue")


def _train(given: Namespace) -> str:
    run = jaxpath.train(
        given.config, data=given.data, workdir=given.workdir, overrides=given.overrides
    )
    if "test" not in run.metrics:
        return f"{run.folder} holds a pretrained encoder. Train from it with {run.as_weights}"
    return f"{metrics_summary(run.metrics)}\nThe run is in {run.folder}: see its report.html."


def _check(given: Namespace) -> str:
    return jaxpath.check(configure_data(given.data, given.overrides), given.out).summary()


def _audit(given: Namespace) -> str:
    report = jaxpath.audit(given.data, given.out, given.overrides)
    return f"{report.summary()}\nOpen {Path(given.out, 'review.html')} to review the labels."


def _evaluate(given: Namespace) -> str:
    options = _options(given, "positive", "sensitivity", "pooling", "average_views", "shift_tiles")
    metrics = jaxpath.evaluate(given.run, given.data, given.out, given.overrides, **options)
    return metrics_summary(metrics)


def _predict(given: Namespace) -> str:
    gc.set_threshold(100_000)  # Importing and tracing make many objects, and little garbage.
    options = _options(given, *_SLIDE_OPTIONS)
    table = jaxpath.predict(given.run, given.inputs, given.out, given.overrides, **options)
    return f"Wrote {len(table):,} prediction{'s' * (len(table) != 1)} to {given.out}."


def _embed(given: Namespace) -> str:
    tiles, width = jaxpath.embed(
        given.model, given.inputs, given.out, given.overrides
    ).features.shape
    return f"Wrote {width:,} features for each of {tiles:,} tiles to {given.out}."


def _export(given: Namespace) -> str:
    _refuse_settings(given)
    return f"The model is in {jaxpath.export(given.run, given.out, given.network)}."


def _tile(given: Namespace) -> str:
    _refuse_settings(given)
    names = "annotations", "size", "microns_per_pixel", "least_cover", *_SLIDE_OPTIONS
    manifest = jaxpath.tile(given.slides, given.out, **_options(given, *names))
    labelled = (manifest["label"] != "").sum()
    return (
        f"{Path(given.out, 'manifest.csv')} lists {len(manifest):,} tiles, {labelled:,} labelled."
    )


def _sweep(given: Namespace) -> str:
    grid = {"axes": _by_key(given.grid), "seeds": given.seeds, "folds": given.folds}
    cells = jaxpath.sweep(
        given.config,
        data=given.data,
        workdir=given.workdir,
        results=given.results,
        overrides=given.overrides,
        index=given.index,
        list_only=given.list,
        **{name: value for name, value in grid.items() if value is not None},
    )
    if given.list:
        return "\n".join(f"{cell.index:>4}  {cell.state:<8}  {cell.folder.name}" for cell in cells)
    states = collections.Counter(cell.state for cell in cells)
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    folder = shlex.quote(given.results or str(cells[0].folder.parent))
    return f"Cells: {counts}. See: jaxpath compare {folder}"


def _compare(given: Namespace) -> str:
    from jaxpath.report.tables import as_text  # Here, to keep pandas out of `--help`.

    if given.overrides:
        raise UserError("compare takes no settings. Choose runs with --where KEY=VALUE.")
    comparison = jaxpath.compare(
        given.runs,
        given.out,
        baseline=given.baseline,
        metric=given.metric,
        also=given.also,
        where=_by_key(given.where),
    )
    written = f"\nThe tables and figures are in {given.out}." if given.out else ""
    return as_text(comparison) + written


def _options(given: Namespace, *names: str) -> dict[str, Any]:
    """Those that were given, so that the defaults stay the API's."""
    return {name: value for name in names if (value := getattr(given, name)) is not None}


def _refuse_settings(given: Namespace) -> None:
    if given.overrides:
        raise UserError(f"{given.command} takes no settings. See `jaxpath {given.command} --help`.")


def _by_key(flags: list[tuple[str, list[str]]]) -> dict[str, Any]:
    """The values of a flag that may be repeated, joined where a key is."""
    return {key: [v for other, values in flags if other == key for v in values] for key, _ in flags}


COMMANDS: dict[str, Callable[[Namespace], str]] = {
    "train": _train,
    "check": _check,
    "audit": _audit,
    "evaluate": _evaluate,
    "predict": _predict,
    "embed": _embed,
    "export": _export,
    "tile": _tile,
    "sweep": _sweep,
    "compare": _compare,
}
