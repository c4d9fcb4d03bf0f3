"""`train`: fit a model in a run folder, resuming if it is under way, then evaluate it."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from jaxpath import cluster
from jaxpath.atomic import write_json
from jaxpath.data.corrections import corrections_digest
from jaxpath.data.prepare import PreparedData, prepare_data, with_inherited_leaks
from jaxpath.data.sources.in_memory import Data, as_source
from jaxpath.data.sources.tables import write_table
from jaxpath.devices import Devices
from jaxpath.errors import UserError
from jaxpath.evaluation.scorecard import Scoring
from jaxpath.training.checkpoints import CHECKPOINT_FOLDER
from jaxpath.workflows import reporting, sizing
from jaxpath.workflows.assemble import build_trainer, choose_precision
from jaxpath.workflows.configure import build_method, configure, data_use
from jaxpath.workflows.load import Run
from jaxpath.workflows.run_audit import RunAudit
from jaxpath.workflows.run_folder import (
    ELSEWHERE,
    INHERITED_FILE,
    METRICS_FILE,
    MOVABLE,
    SPLITS_FILE,
    RunRecord,
    existing_run,
    is_finished,
    name_for,
    reopen_data,
    sole_writer,
)
from jaxpath.workflows.scoring import score
from jaxpath.workflows.starting_point import StartingPoint, locate_weights, starting_point

logger = logging.getLogger(__name__)


def train(
    config: ConfigDict | str | Path | None = None,
    *,
    data: Data | None = None,
    workdir: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Run:
    """Train and evaluate. The same call again resumes the run, or returns it if it is finished.

    Args:
        config: A config, a config file or a bundled config's name. None is the default recipe.
        data: In place of the config's `data.path`: a folder, a manifest, a data frame with a
            manifest's columns, or a pair of images and their labels.
        workdir: The run folder; by default `runs/` and the name of the config file or the data.
        overrides: Settings by dotted key, such as `{"train.epochs": 3}`.
    """
    source = {} if data is None else {"data.path": as_source(data)}
    settings = configure(config, {**(overrides or {}), **source})
    if not settings.data.path:
        raise UserError("There is no data to train on. Give --data PATH, or try --config demo.")
    name = name_for(config if isinstance(config, str | Path) else settings.data.path)
    folder = Path(workdir or f"runs/{name}").expanduser()
    devices = Devices().announce()

    earlier = existing_run(folder)
    if earlier:
        earlier.require_same_settings(settings, folder)
    # A job killed between writing its first two files has nothing to resume.
    if earlier and any((folder / name).exists() for name in (SPLITS_FILE, CHECKPOINT_FOLDER)):
        record, prepared = earlier, reopen_data(folder, earlier, settings.data)
    else:
        record, prepared = _plan_run(settings, devices)
    cluster.require_same(prepared.fingerprint, "data")
    start = StartingPoint(record.backbone, record.config.model.weights)
    method = build_method(settings)
    current = configure(record.config, {key: settings[key] for key in MOVABLE})
    audit = RunAudit(current, prepared, start, devices, folder)
    trainer = build_trainer(
        current,
        len(record.classes),
        prepared.tiles("train"),
        prepared.tiles("val"),
        devices,
        prepared.pretraining_tiles,
        start,
        audit.assessment,
    )
    # If its last checkpoint is damaged, the end of a finished run is trained again.
    if is_finished(folder, record) and (run := Run(folder)).epochs_done == record.total_epochs:
        logger.info("%s is already finished.", folder)
        return run

    def begin() -> None:
        if not earlier and existing_run(folder):
            raise UserError(f"Another job has just started a run in {folder}. {ELSEWHERE}")
        dataclasses.replace(record, total_epochs=trainer.total_epochs).write(folder)
        if (seen := start.tiles_seen()) is not None:
            write_table(seen, folder / INHERITED_FILE)
        write_table(prepared.rows, folder / SPLITS_FILE)

    # Only now, with every check passed, is anything written.
    with sole_writer(folder):
        if record is not earlier:
            cluster.by_leader(begin)
        names = settings.model.name, settings.method.name, record.config.train.precision
        logger.info("Training %s with %s in %s, into %s.", *names, folder)
        if method.sizes_itself and record is not earlier:
            logger.info(sizing.forecast(record.config, prepared, start, devices))
        if method.noise_robust:
            audit.before_training()
        trainer.fit(folder)
        cluster.barrier()
        run = Run(folder)
        if method.noise_robust:
            audit.after_training(run)
        if run.snapshots:
            score(run, prepared, folder, Scoring())
        else:
            cluster.by_leader(_finish_pretraining, run, prepared)
    return run


def _finish_pretraining(run: Run, data: PreparedData) -> None:
    last = {"epoch": run.epochs_done}
    reporting.report(run, data, last, None, run.folder)
    write_json(run.folder / METRICS_FILE, {**last, "selections": {"last": last}})


def _plan_run(config: ConfigDict, devices: Devices) -> tuple[RunRecord, PreparedData]:
    """Read the data and make the automatic choices, which a resumed run then reuses."""
    weights = locate_weights(config.model)
    use, capacity = data_use(config), sizing.capacity(devices)
    if build_method(config).sizes_itself:
        use = use._replace(
            smallest_image=sizing.SMALLEST_IMAGE, largest_image=capacity.largest_image
        )
    data = prepare_data(config.data, use)
    start = starting_point(config.model, data.preprocessing.image_size)
    # Weights that cannot be had or do not fit must not leave a run folder behind.
    start.variables(jax.random.key(0))
    tiles = max(len(data.tiles("train")), 1)
    sizes = sizing.choose_sizes(tiles, data.preprocessing.image_size, capacity)
    if config.train.batch_size is None:  # Each part of a batch needs two tiles.
        sizes["train.batch_size"] = max(sizes["train.batch_size"], 2 * config.train.accumulation)
    choices = {key: size for key, size in sizes.items() if config[key] is None} | {
        "data.path": _absolute(config.data.path),
        "data.slide_labels": _absolute(config.data.slide_labels),
        "data.corrections": _absolute(config.data.corrections),
        "data.image_size": data.preprocessing.image_size,
        "data.microns_per_pixel": data.microns_per_pixel,
        "model.weights": weights,
        "train.precision": choose_precision(config, devices),
    }
    record = RunRecord(
        configure(config, choices),
        requested={key: config[key] for key, value in choices.items() if config[key] != value},
        backbone=start.backbone,
        classes=data.classes,
        preprocessing=data.preprocessing,
        tile_size=data.tile_size,
        data_description=data.description,
        data_fingerprint=data.fingerprint,
        corrections_digest=corrections_digest(config.data.corrections),
        device_count=devices.count,
    )
    return record, with_inherited_leaks(data, start.tiles_seen())


def _absolute(source: str) -> str:
    """A path that holds from any working directory. A name such as `tfds:NAME` stays as it is."""
    path = Path(source).expanduser()
    return str(path.absolute()) if source and path.exists() else source
