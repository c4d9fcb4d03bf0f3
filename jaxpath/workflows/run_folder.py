"""A run's folder: its file names, its `config.json`, and who may write to it."""

import contextlib
import copy
import dataclasses
import importlib.metadata
import json
import os
import platform
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import pandas as pd
from ml_collections import ConfigDict

import jaxpath
from jaxpath import cluster
from jaxpath.atomic import write_json
from jaxpath.config.defaults import base_config
from jaxpath.config.overrides import flatten
from jaxpath.data.corrections import corrections_digest
from jaxpath.data.groups import identities
from jaxpath.data.prepare import PreparedData, prepare_data, with_inherited_leaks
from jaxpath.data.preprocessing import Preprocessing
from jaxpath.data.sources.tables import read_table
from jaxpath.errors import UserError, require_known_format
from jaxpath.models.backbones import describe, from_description
from jaxpath.models.base import Backbone
from jaxpath.workflows.configure import configure, data_use
from jaxpath.workflows.results import read_metrics

FORMAT_VERSION = 1

CONFIG_FILE = "config.json"
SPLITS_FILE = "splits.csv"
INHERITED_FILE = "inherited.csv"
METRICS_FILE = "metrics.json"
PREDICTIONS_FILE = "predictions.csv"

# A scheduler or a shell often opens its log in the run's folder before the run starts.
LOG_SUFFIXES = (".log", ".out", ".err")
# These may change on resuming: files are known by their content, and remat alters no result.
MOVABLE = {"data.path", "data.corrections", "data.slide_labels", "model.remat"}
ELSEWHERE = "Choose another --workdir. Nothing was changed."
_LIBRARIES = ("jax", "flax", "optax", "orbax-checkpoint", "grain", "numpy")


@dataclasses.dataclass(frozen=True)
class RunRecord:
    """The content of `config.json`.

    Attributes:
        config: Every setting, with the automatic choices made.
        requested: For each of those choices, by dotted key, the value that asked for it.
        backbone: The architecture, so that the run opens without the weights it started from.
        tile_size: The usual shorter side of the source's tiles, in pixels.
        total_epochs: Over all the method's phases.
    """

    config: ConfigDict
    requested: Mapping[str, Any]
    backbone: Backbone
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    tile_size: int
    data_description: str
    data_fingerprint: str
    corrections_digest: str
    device_count: int
    total_epochs: int = 0

    def write(self, folder: Path) -> None:
        versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
        versions |= {"jaxpath": jaxpath.__version__, "python": platform.python_version()}
        facts = {name: value for name, value in vars(self).items() if name != "config"}
        facts |= {"preprocessing": dataclasses.asdict(self.preprocessing), "versions": versions}
        facts["backbone"] = describe(self.backbone)
        content = {"format_version": FORMAT_VERSION, **self.config.to_dict(), **facts}
        write_json(folder / CONFIG_FILE, content)

    @classmethod
    def read(cls, folder: Path) -> "RunRecord":
        path = folder / CONFIG_FILE
        if not path.is_file():
            problem = f"it has no {CONFIG_FILE}" if folder.exists() else "it does not exist"
            raise UserError(f"{folder} is not a run folder: {problem}.")
        try:
            content = json.loads(path.read_text(encoding="utf-8"))
            require_known_format(folder, "run", content["format_version"], FORMAT_VERSION)
            stored = {field.name: content[field.name] for field in dataclasses.fields(cls)[1:]}
            stored["backbone"] = from_description(stored["backbone"])
            stored["classes"] = tuple(stored["classes"])
            stored["preprocessing"] = Preprocessing(**stored["preprocessing"])
            return cls(configure({name: content[name] for name in base_config()}), **stored)
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{path} is damaged, or jaxpath did not write it ({type(error).__name__}: {error})."
            ) from error

    def differences(self, settings: Mapping[str, Any]) -> list[str]:
        """A line for each dotted key that differs."""
        stored = flatten(self.config)
        return [
            f"  {key}: {stored[key]!r} there, {value!r} now"
            for key, value in settings.items()
            if key in stored.keys() - MOVABLE
            and value not in (stored[key], self.requested.get(key, stored[key]))
        ]

    def require_same_settings(self, config: ConfigDict, folder: Path) -> None:
        if differences := self.differences(flatten(config)):
            more = [f"  and {len(differences) - 5} more"] if len(differences) > 5 else []
            lines = [f"{folder} holds a run with other settings:", *differences[:5], *more]
            raise UserError("\n".join([*lines, ELSEWHERE]))
        if corrections_digest(config.data.corrections) != self.corrections_digest:
            then = self.config.data.corrections
            began = f"other corrections, then in {then}" if then else "no corrections"
            raise UserError(f"{folder} holds a run that began with {began}.\n{ELSEWHERE}")


def reopen_data(folder: Path, record: RunRecord, moved: ConfigDict | None = None) -> PreparedData:
    """A run's data, with its stored splits and noisy labels. `moved` says where it is now."""
    settings = copy.deepcopy(record.config.data)
    if moved:
        settings.update(path=moved.path, slide_labels=moved.slide_labels or settings.slide_labels)
    splits, use = read_table(folder / SPLITS_FILE), data_use(record.config)
    data = prepare_data(settings, use, preprocessing=record.preprocessing, splits=splits)
    if data.fingerprint != record.data_fingerprint:
        raise UserError(
            f"The run in {folder} began on other tiles or labels than those in {settings.path}.\n"
            "Restore the data, or train in another --workdir. Nothing was changed."
        )
    return with_inherited_leaks(data, inherited_tiles(folder))


def inherited_tiles(folder: Path) -> pd.DataFrame | None:
    """The tiles that earlier runs saw, if the run in `folder` started from their weights."""
    path = folder / INHERITED_FILE
    return read_table(path) if path.exists() else None


def tiles_seen(folder: Path) -> pd.DataFrame:
    """The tiles that have shaped the weights of the run in `folder`."""
    own = identities(read_table(folder / SPLITS_FILE).query("split != 'test'"))
    return pd.concat([inherited_tiles(folder), own], ignore_index=True).drop_duplicates()


def name_for(source: str | Path) -> str:
    """A folder name from a config's or a data set's: `a/b.csv` gives `b`."""
    path = Path(os.path.abspath(source))  # noqa: PTH100 - a link keeps its own name
    return (path.name if path.is_dir() else path.stem).replace(":", "_")


def existing_run(folder: Path) -> RunRecord | None:
    """The run in `folder`, or None if a new one may start there."""
    if (folder / CONFIG_FILE).exists():
        return RunRecord.read(folder)
    if folder.is_file():
        raise UserError(f"{folder} is a file, not a run folder. {ELSEWHERE}")
    for entry in sorted(folder.glob("[!.]*")):
        if entry.suffix not in LOG_SUFFIXES:
            raise UserError(f"{folder} is not a run folder, and holds {entry.name}. {ELSEWHERE}")
    return None


@contextlib.contextmanager
def sole_writer(folder: Path, remedy: str = ELSEWHERE) -> Iterator[None]:
    """Create `folder` and hold it against other jobs. The lock dies with its process."""
    with contextlib.ExitStack() as stack:

        def lock() -> None:
            folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(filelock.FileLock(folder / ".lock").acquire(blocking=False))
            except filelock.Timeout as error:
                raise UserError(f"Another job is at work in {folder}. {remedy}") from error

        cluster.by_leader(lock)
        yield


def is_finished(folder: Path, record: RunRecord) -> bool:
    """Whether the folder's results are those of the whole run, not of an evaluation midway."""
    metrics = read_metrics(folder / METRICS_FILE)
    return bool(metrics) and metrics["selections"]["last"]["epoch"] == record.total_epochs
