"""What a run logs about its data: its size, its gaps and its leaks."""

import logging

import pandas as pd
from ml_collections import ConfigDict

from jaxpath.data.corrections import is_excluded
from jaxpath.data.groups import has_ids
from jaxpath.data.preprocessing import Preprocessing
from jaxpath.data.problems import Problem, counted, some_of
from jaxpath.data.table import SPLITS, TileTable, labelled_rows

logger = logging.getLogger(__name__)


def log_summary(rows: pd.DataFrame, table: TileTable, preprocessing: Preprocessing) -> None:
    rows = rows[~is_excluded(rows)]
    sizes = labelled_rows(rows)["split"].value_counts()
    parts = [f"{sizes[split]:,} {split}" for split in SPLITS if split in sizes]
    if unlabelled := len(rows) - sizes.sum():
        parts.append(f"{unlabelled:,} unlabelled")
    logger.info(
        "Data: %s; %s of %s; %d px, %s",
        table.description,
        ", ".join(parts),
        counted(len(table.rows), "tile"),
        preprocessing.image_size,
        "grey" if preprocessing.channels == 1 else "RGB",
    )


def warn_of_leaks(leaks: list[Problem]) -> None:
    for leak in leaks:
        logger.warning("Leak: %s Scores may be too high.", leak.message)


def warn_of_unknown_origins(rows: pd.DataFrame, learnt_from: pd.DataFrame, which: str) -> None:
    unknown = learnt_from["path"][~has_ids(learnt_from)]
    if len(unknown) and has_ids(rows[rows["split"] == "test"]).any():
        logger.warning(
            "No slide or patient is known for %s %s, so a leak from the test slides cannot be "
            "ruled out: %s.",
            counted(len(unknown), "tile"),
            which,
            some_of(unknown.tolist(), 3),
        )


def warn_of_gaps(rows: pd.DataFrame, classes: tuple[str, ...], settings: ConfigDict) -> None:
    if settings.by == "tile":
        logger.warning("data.split.by=tile ignores patients, slides and copies: scores are leaky.")
    labelled = labelled_rows(rows)
    for split, wanted in zip(SPLITS, (True, settings.val_share, settings.test_share), strict=True):
        present = set(labelled["label"][labelled["split"] == split].unique())
        if present and (missing := [name for name in classes if name not in present]):
            logger.warning("The %s split has no tile of class %s.", split, some_of(missing))
        elif wanted and not present:
            logger.warning("There is no %s split: none was given, and none could be spared.", split)


def warn_of_held_out(rows: pd.DataFrame, classes: tuple[str, ...]) -> None:
    """For a run that only pretrains, and so never scores the tiles that it holds out."""
    if held_out := int((rows["split"] != "train").sum()):
        logger.warning(
            "Pretraining leaves out %s, for validating and testing a classifier of %s. If those "
            "are slides and no classes, move their folders into one called unlabelled.",
            counted(held_out, "tile"),
            some_of(classes, 3),
        )
