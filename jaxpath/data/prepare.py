"""From the `data` section of a config to split, decoded tiles."""

import dataclasses
import hashlib
import logging
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, UInt8
from ml_collections import ConfigDict

from jaxpath.data import notices
from jaxpath.data.corrections import BEFORE_REVIEW, apply_corrections, is_excluded, read_corrections
from jaxpath.data.groups import find_leaks, find_overlap, hidden_leaks, tied_to, with_groups
from jaxpath.data.noise import check_noise_settings, inject_noise
from jaxpath.data.preprocessing import Preprocessing
from jaxpath.data.problems import Problem, list_unreadable, some_of, unreadable_error
from jaxpath.data.saved_splits import from_saved, to_saved
from jaxpath.data.sources import read_source
from jaxpath.data.splits import (
    apply_limits,
    assign_splits,
    check_split_settings,
    hide_labels,
    is_fully_split,
)
from jaxpath.data.store import Store
from jaxpath.data.survey import Facts
from jaxpath.data.table import GROUPS, SPLITS, TileTable, labelled_rows
from jaxpath.data.tiles import Tiles
from jaxpath.errors import UserError, unknown_name

logger = logging.getLogger(__name__)

# Tiles that pretraining crops are stored up to this much larger than the model's input.
CROP_ZOOM = 1.5


class Use(NamedTuple):
    """What a run does with its training tiles, and its limits on an automatic image size."""

    trains: bool = True
    pretrains: bool = False
    crops: bool = False
    smallest_image: int = 1
    largest_image: int = 224


TRAINING = Use()


@dataclasses.dataclass(frozen=True, eq=False)
class PreparedData:
    """A data set ready to train on or to score.

    Attributes:
        rows: The tiles in use, as a run saves them in splits.csv. Training and validation tiles
            that a review has excluded are among them, for the audit alone.
        classes: Class names; a class's index is its place here.
        preprocessing: How the images became `pixels`.
        description: The kind of source, for people.
        microns_per_pixel: The resolution of the source's tiles, before any resizing, if known.
        tile_size: Their usual shorter side, in pixels.
        fingerprint: A hash of the source's labels, splits and groups, and the pixels in use.
        leaks: The patients, slides and copies that are in more than one split.
        leaky_split: Whether the split is by tile: on request, or as the source hides its groups.
        leak_free_test: Which test tiles share no patient, slide or family with train or val.
        pixels: The labelled rows' tiles, in order.
        pretraining_tiles: Every training tile, labelled or not, if the run pretrains.
    """

    rows: pd.DataFrame
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    description: str
    microns_per_pixel: float | None
    tile_size: int
    fingerprint: str
    leaks: list[Problem]
    leaky_split: bool
    leak_free_test: Bool[np.ndarray, " test"]
    pixels: UInt8[np.ndarray, "labelled h w channels"]
    pretraining_tiles: Tiles | None = None

    def tiles(self, split: str) -> Tiles:
        """The labelled tiles of "train", "val" or "test". The last two may have none."""
        if split not in SPLITS:
            raise unknown_name("split", split, SPLITS)
        chosen = split_rows(self.rows, split)
        names = chosen.reindex(columns=["label", BEFORE_REVIEW], fill_value="")
        labels, before = (
            pd.Index(self.classes).get_indexer(pd.Index(names[column])).astype(np.int32)
            for column in names
        )
        return Tiles(self.pixels, chosen.index.to_numpy(), labels, chosen["path"].tolist(), before)


def split_rows(rows: pd.DataFrame, split: str) -> pd.DataFrame:
    """The saved rows behind a split's tiles, indexed by their place among the labelled rows."""
    labelled = labelled_rows(rows).reset_index(drop=True)
    return labelled[(labelled["split"] == split) & ~is_excluded(labelled)]


def prepare_data(
    data: ConfigDict,
    use: Use = TRAINING,
    *,
    preprocessing: Preprocessing | None = None,
    splits: pd.DataFrame | None = None,
) -> PreparedData:
    """Read, split and decode a data set, and log what it holds.

    Args:
        data: The `data` section of a config.
        preprocessing: A run's saved preprocessing, in place of one chosen from the tiles.
        splits: A run's splits.csv, read as text. Splits and injected noise then come from it.
    """
    _check_settings(data)
    table = read_source(data)
    store = Store(table, data.path)
    if splits is None:
        rows, facts = _choose_rows(table, store, data, use)
    else:
        remedy = "The run uses these tiles. Restore them, or train in a new --workdir."
        rows, facts = _survey(store, from_saved(table.rows, splits), remedy)
    preprocessing = preprocessing or _choose_preprocessing(facts, data, use)
    notices.log_summary(rows, table, preprocessing)
    if use.trains:
        notices.warn_of_gaps(rows, table.classes, data.split)
    else:
        notices.warn_of_held_out(rows, table.classes)
    prepared = _assemble(table, store, rows, facts, table.classes, preprocessing, data, use)
    if use.pretrains:
        notices.warn_of_unknown_origins(rows, rows.query("split == 'train'"), "to pretrain on")
        tiles = _pretraining_tiles(prepared, store, rows, facts, use)
        prepared = dataclasses.replace(prepared, pretraining_tiles=tiles)
    hidden = hidden_leaks(table)
    notices.warn_of_leaks(hidden)
    is_leaky = data.split.by == "tile" or bool(hidden)
    return dataclasses.replace(prepared, leaks=prepared.leaks + hidden, leaky_split=is_leaky)


def prepare_evaluation_data(
    data: ConfigDict, classes: tuple[str, ...], preprocessing: Preprocessing, seen: pd.DataFrame
) -> PreparedData:
    """Other data for a trained model to score: its test split, or else every labelled tile.

    Args:
        seen: The tiles that have shaped the model. Whatever the data shares with them is a leak.
    """
    table = read_source(data)
    rows = labelled_rows(table.rows)
    if (rows["split"] == "test").any():
        rows = rows[rows["split"] == "test"]
    if rows.empty:
        raise UserError(f"{data.path} has no labelled tiles to score. `predict` needs no labels.")
    if unknown := sorted(set(rows["label"].unique()) - set(classes)):
        example = rows["path"][rows["label"] == unknown[0]].iloc[0]
        raise UserError(
            f"The model does not know the class {some_of([repr(name) for name in unknown])} "
            f"(as of {example}).\nClasses are matched by name, and it has: {', '.join(classes)}. "
            "Rename the class or leave its tiles out."
        )
    store = Store(table, data.path)
    rows, facts = _survey_or_skip(store, rows.assign(split="test", family=""), data)
    notices.log_summary(rows, table, preprocessing)
    leaks, is_tied = find_overlap(rows, seen)
    notices.warn_of_leaks(leaks)
    prepared = _assemble(table, store, rows, facts, classes, preprocessing, data, TRAINING)
    return dataclasses.replace(prepared, leaks=leaks, leak_free_test=~is_tied)


def with_inherited_leaks(data: PreparedData, seen: pd.DataFrame | None) -> PreparedData:
    """Count as leaks the test tiles that the runs behind the first weights have `seen`."""
    if seen is None:
        return data
    notices.warn_of_unknown_origins(data.rows, seen, "behind model.weights")
    found, is_tied = find_overlap(labelled_rows(data.rows).query("split == 'test'"), seen)
    leaks = [
        dataclasses.replace(leak, message=f"Through the run in model.weights, {leak.message}")
        for leak in found
    ]
    notices.warn_of_leaks(leaks)
    return dataclasses.replace(
        data, leaks=data.leaks + leaks, leak_free_test=data.leak_free_test & ~is_tied
    )


def _check_settings(data: ConfigDict) -> None:
    for key in ("image_size", "limit", "eval_limit"):
        if data[key] < 0:
            raise UserError(f"data.{key} is {data[key]}. Give a whole number from 0 up.")
    for key in ("crop_fraction", "label_share"):
        if not 0 < data[key] <= 1:
            raise UserError(f"data.{key} is {data[key]}. Give above 0 and at most 1.")
    if data.microns_per_pixel is not None and not data.microns_per_pixel > 0:
        raise UserError(f"data.microns_per_pixel is {data.microns_per_pixel}. Give more than 0.")


def _choose_rows(
    table: TileTable, store: Store, data: ConfigDict, use: Use
) -> tuple[pd.DataFrame, Facts]:
    """Split, limit, hide labels, add noise and apply a review, which so never moves a tile."""
    if use.trains and len(table.classes) < 2:
        raise UserError(
            f"Training needs two classes or more, but {data.path} has "
            f"{some_of(table.classes) or 'no labels'}.\n"
            "Give a folder with one subfolder a class, or a manifest with `path` and `label`."
        )
    rows = table.rows if data.split.keep_given else table.rows.assign(split="")
    check_split_settings(rows, data.split)
    check_noise_settings(data.noise, table.classes)
    corrections = read_corrections(data.corrections, table)
    limits = data.limit, data.eval_limit, data.split.seed
    if is_fully_split(rows, data.split):
        rows = apply_limits(rows, *limits)  # Now, so that the other tiles are never read.
    surveyed, facts = _survey_or_skip(store, rows, data)
    rows = assign_splits(with_groups(surveyed, store.families(facts)), data.split)
    rows = apply_limits(rows, *limits)
    if not ((labelled_rows(rows) if use.trains else rows)["split"] == "train").any():
        raise UserError(
            f"{data.path} leaves no labelled tiles to train on: all are for validation or test.\n"
            "Add training tiles, or set data.split.keep_given=False to split the tiles afresh."
        )
    rows = hide_labels(rows, data.label_share, data.split)
    rows = apply_corrections(inject_noise(rows, table.classes, data.noise), corrections)
    rows = rows[~is_excluded(rows) | ((rows["label"] != "") & (rows["split"] != "test"))]
    if use.trains and is_excluded(labelled_rows(rows).query("split == 'train'")).all():
        raise UserError(f"{data.corrections} excludes every labelled training tile.")
    return rows, facts[surveyed.index.isin(rows.index)]


def _survey_or_skip(
    store: Store, rows: pd.DataFrame, data: ConfigDict
) -> tuple[pd.DataFrame, Facts]:
    remedy = (
        "Mend or remove these files, or leave them out with --config.data.skip_unreadable=True."
    )
    return _survey(store, rows, remedy, skip=data.skip_unreadable)


def _survey(
    store: Store, rows: pd.DataFrame, remedy: str, skip: bool = False
) -> tuple[pd.DataFrame, Facts]:
    readable, facts, reasons = store.survey(rows)
    needed = rows if labelled_rows(rows).empty else labelled_rows(rows)
    if reasons and not (skip and needed.index.isin(readable.index).any()):
        raise unreadable_error(reasons, "No labelled tile is left." if skip else remedy)
    if reasons:
        logger.warning("%s\nThey are left out (data.skip_unreadable).", list_unreadable(reasons))
    # Blank tiles are often identical without being copies. The x stops spreadsheets rounding.
    digests = np.where(facts["blank"], "", np.char.mod("x%016x", facts["digest"]))
    return readable.assign(digest=digests), facts


def _choose_preprocessing(facts: Facts, data: ConfigDict, use: Use) -> Preprocessing:
    own_size = _own_size(facts, data.crop_fraction)
    return Preprocessing(
        image_size=data.image_size or int(np.clip(own_size, use.smallest_image, use.largest_image)),
        crop_fraction=data.crop_fraction,
        channels=1 if facts["grey"].all() else 3,
        bit_depth=int(facts["bit_depth"].max()),
    )


def _own_size(facts: Facts, crop_fraction: float) -> int:
    shorter_side = np.quantile(np.minimum(facts["width"], facts["height"]), 0.5, method="lower")
    return max(1, round(shorter_side * crop_fraction))


def _pretraining_tiles(
    prepared: PreparedData, store: Store, rows: pd.DataFrame, facts: Facts, use: Use
) -> Tiles:
    training, stored = rows[(rows["split"] == "train") & ~is_excluded(rows)], prepared.preprocessing
    if use.crops:
        size, own_size = stored.image_size, _own_size(facts, stored.crop_fraction)
        larger = int(np.clip(own_size, size, CROP_ZOOM * size))
        stored = dataclasses.replace(stored, image_size=larger)
    labelled = prepared.tiles("train")
    if stored == prepared.preprocessing and len(labelled) == len(training):
        return labelled
    pixels = store.pixels(training, stored)
    return Tiles.unlabelled(pixels, np.arange(len(training)), training["path"].tolist())


def _assemble(
    table: TileTable,
    store: Store,
    rows: pd.DataFrame,
    facts: Facts,
    classes: tuple[str, ...],
    preprocessing: Preprocessing,
    data: ConfigDict,
    use: Use,
) -> PreparedData:
    labelled = labelled_rows(rows)
    used = rows[(rows["label"] != "") | ((rows["split"] == "train") & use.pretrains)]
    is_test = used["split"] == "test"
    leaks = find_leaks(used)
    notices.warn_of_leaks(leaks)
    return PreparedData(
        rows=to_saved(rows),
        classes=classes,
        preprocessing=preprocessing,
        description=table.description,
        microns_per_pixel=data.microns_per_pixel or table.microns_per_pixel,
        tile_size=_own_size(facts, 1),
        fingerprint=_fingerprint(table, facts),
        leaks=leaks,
        leaky_split=False,
        leak_free_test=~tied_to(used[is_test], used[~is_test]),
        pixels=store.pixels(labelled, preprocessing),
    )


def _fingerprint(table: TileTable, facts: Facts) -> str:
    hashed = hashlib.sha256(facts["digest"].astype("<u8").tobytes())
    for column in ("label", "split", *GROUPS):
        hashed.update("\0".join(table.rows[column].tolist()).encode(errors="surrogatepass"))
    return hashed.hexdigest()[:16]
