"""`audit`: estimate the label noise of a data set, and rank the labels to re-check."""

import functools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from jaxpath import cluster
from jaxpath.config.overrides import flatten
from jaxpath.data.corrections import apply_corrections, is_excluded
from jaxpath.data.prepare import Use, prepare_data
from jaxpath.data.sources.in_memory import Data, as_source
from jaxpath.data.tiles import Tiles
from jaxpath.devices import Devices
from jaxpath.errors import UserError
from jaxpath.evaluation.stage_features import embed_tiles
from jaxpath.workflows import judging
from jaxpath.workflows.configure import configure
from jaxpath.workflows.judging import AuditReport
from jaxpath.workflows.run_folder import CONFIG_FILE
from jaxpath.workflows.sizing import SMALLEST_IMAGE
from jaxpath.workflows.starting_point import locate_weights, starting_point

logger = logging.getLogger(__name__)

# The encoder is the default recipe's. No test split is made where the data has none.
DEFAULTS = {"data.split.test_share": 0, "data.split.val_share": 0}
AUDITING = Use(smallest_image=SMALLEST_IMAGE)


def audit(
    data: Data, out: str | Path | None = None, overrides: Mapping[str, Any] | None = None
) -> AuditReport:
    """Judge every label by a classifier that has not seen its slide, patient or copies.

    Args:
        data: A folder, a manifest, a data frame, or images and their labels.
        out: A folder for audit.json, label_issues.csv and review.html.
        overrides: `data.*` and `model.*` settings by dotted key, such as `data.corrections`.
    """
    config = _configure(as_source(data), flatten(overrides or {}))
    folder = None if out is None else _results_folder(Path(out).expanduser())
    earlier = judging.earlier_review(config.data)
    prepared = prepare_data(ConfigDict({**config.data.to_dict(), "corrections": ""}), AUDITING)
    # Applied here, so that the excluded test tiles also stay for the noise model.
    rows = judging.rows_to_judge(prepared.rows, config.data)
    rows = apply_corrections(rows, rows[["path"]].join(earlier.set_index("path"), "path", "inner"))
    if is_excluded(rows)[rows["split"] != "test"].all():
        raise UserError(f"{config.data.corrections} excludes every tile outside the test split.")

    start = starting_point(config.model, prepared.preprocessing.image_size)
    variables = start.variables(jax.random.key(config.seed))
    logger.info("Auditing with %s, weights %s.", config.model.name, start.source or "random")
    tiles = Tiles.unlabelled(prepared.pixels, rows.index.to_numpy(), rows["path"].tolist())
    embedding = embed_tiles(start.backbone, variables, tiles, Devices().announce())
    if (rows["split"] == "train").all():
        rows["split"] = ""
    score = functools.partial(judging.hold_out, rows, embedding, prepared.classes)
    report = AuditReport.of(
        *judging.judge_in_turn(rows, score, prepared.classes, "test"),
        held_out=True,
        cautions=judging.cautions(rows, start),
        data=config.data.path,
        encoder={"name": config.model.name, "weights": start.source},
    )
    if folder:
        cluster.by_leader(report.write, folder, prepared.pixels, earlier)
    return report


def _configure(data: str | Path, overrides: dict[str, Any]) -> ConfigDict:
    for key in overrides:
        if key != "seed" and not key.startswith(("data.", "model.")):
            raise UserError(f"{key} cannot be set here: audit takes data.* and model.* settings.")
    config = configure(DEFAULTS, {**overrides, "data.path": data})
    locate_weights(config.model)
    return config


def _results_folder(folder: Path) -> Path:
    if (folder / CONFIG_FILE).exists():
        raise UserError(f"{folder} holds a run, whose results would be lost. Choose another --out.")
    judging.require_only_results(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot make the folder {folder}: {error.strerror}.") from None
    return folder
