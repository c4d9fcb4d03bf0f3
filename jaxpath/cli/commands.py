"""Each command: a call of the Python API, which returns what to print."""

import collections
import shlex
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jaxpath
from jaxpath.cli.summary import metrics_summary
from jaxpath.config.overrides import configure_data
from jaxpath.errors import UserError


def _train(given: Namespace) -> str:
    run = jaxpath.train(
        given.config, data=given.data, workdir=given.workdir, overrides=given.overrides
    )
    if "test" not in run.metrics:
        return f"{run.folder} holds a pretrained encoder. Train from it with {run.as_weights}"
    return f"{metrics_summary(run.metrics)}\nThe run is in {run.folder}."


def _check(given: Namespace) -> str:
    return jaxpath.check(configure_data(given.data, given.overrides), given.out).summary()


def _audit(given: Namespace) -> str:
    report = jaxpath.audit(given.data, given.out, given.overrides)
    return f"{report.summary()}\nOpen {Path(given.out, 'review.html')} to review the labels."


def _evaluate(given: Namespace) -> str:
    return metrics_summary(jaxpath.evaluate(given.run, given.data, given.out, given.overrides))


def _predict(given: Namespace) -> str:
    table = jaxpath.predict(given.run, given.inputs, given.out, given.overrides)
    return f"Wrote {len(table):,} predictions to {given.out}."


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


def _by_key(flags: list[tuple[str, list[str]]]) -> dict[str, Any]:
    """The values of a flag that may be repeated, joined where a key is."""
    return {key: [v for other, values in flags if other == key for v in values] for key, _ in flags}


COMMANDS: dict[str, Callable[[Namespace], str]] = {
    "train": _train,
    "check": _check,
    "audit": _audit,
    "evaluate": _evaluate,
    "predict": _predict,
    "sweep": _sweep,
    "compare": _compare,
}
