"""A run's `Summary`, from its folder or from a record: a small file that outlives the folder."""

import base64
import contextlib
import dataclasses
import hashlib
import json
import lzma
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxpath.atomic import write_text
from jaxpath.config.grid import short_hash
from jaxpath.config.overrides import flatten
from jaxpath.data.groups import sampling_units
from jaxpath.errors import UserError
from jaxpath.evaluation.summary import Summary
from jaxpath.training.history import read_history
from jaxpath.workflows.configure import configure
from jaxpath.workflows.run_folder import (
    METRICS_FILE,
    PREDICTIONS_FILE,
    SPLITS_FILE,
    RunRecord,
    is_finished,
)

RECORD_FILE = "record.json"
RECORD_FORMAT = "jaxpath record 1"
_PER_TILE = ("labels", "groups", "predictions")


def portable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings as JSON holds them, without this machine's paths.

    The data keeps only its name, since its content is known. Other absolute paths keep a hash too.
    """
    data_name = Path(os.path.abspath(settings["data.path"])).name  # noqa: PTH100 - keeps a link
    content = json.loads(json.dumps({**settings, "data.path": data_name}))
    return {key: without_path(value) for key, value in content.items()}


def without_path(value: Any) -> Any:
    if isinstance(value, str) and (Path(value).is_absolute() or value.startswith("~")):
        return f"{Path(value).name} {short_hash(value)}"
    return value


def requested_settings(record: RunRecord) -> dict[str, Any]:
    stored = flatten(record.config)
    files = {"data.path": stored["data.path"], "data.corrections": record.corrections_digest}
    return portable({**stored, **record.requested, **files})


def summarise(folder: Path, variant: str = "") -> Summary | None:
    """The summary of a run from its result files, or None if it is unfinished."""
    record = RunRecord.read(folder)
    if not is_finished(folder, record):
        return None
    with _reading(folder):
        metrics = json.loads((folder / METRICS_FILE).read_bytes())
        if len(lines := read_history(folder)) != record.total_epochs:
            raise ValueError("its history lacks epochs")
        scores = {
            name: {"epoch": each["epoch"], **_figures(each["test"])}
            for name, each in {"chosen": metrics, **metrics.get("selections", {})}.items()
            if "test" in each
        }
        if "test_leak_free" in metrics:
            scores["leak_free"] = _figures(metrics["test_leak_free"])
        names = sorted({name for line in lines for name in line} - {"epoch"})
        untested = {"test_set": "", **dict.fromkeys(_PER_TILE, np.zeros(0, int))}
        return Summary(
            source=str(folder),
            variant=variant,
            settings=requested_settings(record),
            classes=record.classes,
            data_fingerprint=record.data_fingerprint,
            scores=scores,
            history={name: [_rounded(line.get(name)) for line in lines] for name in names},
            leaky=bool(metrics.get("leaky_split") or metrics.get("leaks")),
            **(_test_tiles(folder, record.classes) if scores else untested),
        )


def write_record(summary: Summary, path: Path) -> None:
    """Write JSON with a line a field."""
    content = {"format": RECORD_FORMAT, **vars(summary)}
    content |= {name: _pack(content[name]) for name in _PER_TILE}
    del content["source"]
    lines = [f'"{key}": {json.dumps(each, separators=(",", ":"))}' for key, each in content.items()]
    write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")


def is_record(path: Path) -> bool:
    with path.open("rb") as file:
        return b'"jaxpath record ' in file.read(64)


def read_record(path: Path) -> Summary:
    with _reading(path):
        content = json.loads(path.read_bytes())
        if content["format"] != RECORD_FORMAT:
            raise UserError(f"{path} has the format {content['format']!r}. Upgrade jaxpath.")
        content |= {name: _unpack(content[name]) for name in _PER_TILE}
        content["source"] = str(path)
        # Settings added since then take their defaults. A record of a method that this version
        # lacks can still be compared.
        with contextlib.suppress(UserError):
            defaults = portable(flatten(configure(content["settings"])))
            content["settings"] = defaults | content["settings"]
        return Summary(**{field.name: content[field.name] for field in dataclasses.fields(Summary)})


def cell_record(folder: Path) -> Summary | None:
    """The record that a sweep leaves in a run folder once the run is finished."""
    has_both = all((folder / name).exists() for name in (RECORD_FILE, METRICS_FILE))
    return read_record(folder / RECORD_FILE) if has_both else None


def _test_tiles(folder: Path, classes: tuple[str, ...]) -> dict[str, Any]:
    """The test tiles in an order that depends on their content alone, a group at a time."""

    def read(name: str, *columns: str) -> pd.DataFrame:
        table = pd.read_csv(folder / name, dtype=str, na_filter=False, usecols=columns.__contains__)
        return table.reindex(columns=list(columns), fill_value="")

    splits = read(SPLITS_FILE, "path", "split", "digest", "patient", "slide", "group")
    predictions = read(PREDICTIONS_FILE, "path", "label", "prediction")
    tiles = splits[splits["split"] == "test"].merge(predictions, on="path", validate="1:1")
    if len(tiles) != len(predictions):
        raise ValueError(f"{PREDICTIONS_FILE} has tiles that are not the run's test tiles")
    tiles = tiles.sort_values(["label", "digest"], kind="stable")
    units = sampling_units(tiles)
    tiles = tiles.assign(unit=pd.factorize(units)[0]).sort_values("unit", kind="stable")

    # The tables put an apostrophe before a name that a spreadsheet would take for a formula.
    indices = {prefix + name: n for prefix in ("'", "") for n, name in enumerate(classes)}
    labels, predicted = (tiles[name].map(indices).astype(int) for name in ("label", "prediction"))
    groups = tiles["unit"].to_numpy()
    identity = json.dumps([tiles["digest"].tolist(), tiles["label"].tolist(), groups.tolist()])
    return {
        "test_set": hashlib.sha256(identity.encode()).hexdigest()[:16],
        "labels": labels.to_numpy(),
        "groups": groups,
        "predictions": predicted.to_numpy(),
    }


def _figures(test: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in test.items() if not isinstance(value, dict)}


def _rounded(value: Any) -> Any:
    return float(f"{value:.5g}") if isinstance(value, float) else value


def _pack(values: Int[np.ndarray, " tiles"]) -> str:
    """Steps between neighbours, which the tiles' order makes nearly all 0 or all 1, compressed."""
    steps = ",".join(map(str, np.diff(values, prepend=0).tolist()))
    return base64.b64encode(lzma.compress(steps.encode())).decode()


def _unpack(text: str) -> Int[np.ndarray, " tiles"]:
    return np.cumsum(json.loads(b"[%s]" % lzma.decompress(base64.b64decode(text))), dtype=int)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, lzma.LZMAError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise UserError(f"{path} is damaged, or jaxpath did not write it ({cause}).") from error
