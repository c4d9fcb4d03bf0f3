"""The tiles that a list of files, folders and manifests names."""

import logging
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from ml_collections import ConfigDict

from jaxpath.config.data import data_defaults
from jaxpath.data.problems import Problem
from jaxpath.data.sources import in_memory
from jaxpath.data.sources.cells import merge_repeats
from jaxpath.data.sources.faults import report
from jaxpath.data.sources.listing import is_image, list_folder
from jaxpath.data.sources.reading import SCHEMES, read_file, read_folder, read_source
from jaxpath.data.sources.rows import make_rows
from jaxpath.data.table import TileTable
from jaxpath.errors import UserError

logger = logging.getLogger(__name__)


def find_tiles(inputs: Sequence[str], data: ConfigDict | None = None) -> TileTable:
    """Each tile of `inputs` once, in the order given, with its label where that is known.

    Args:
        inputs: Image files, folders and manifests, or one data set of another kind.
        data: Settings such as `columns`, for the folders and manifests. Its `path` is not used.
    """
    if not inputs:
        raise UserError("No tiles are given. Name image files, folders or manifests.")
    settings = ConfigDict((data or data_defaults()).to_dict())
    files = {given: Path(given).expanduser() for given in inputs}
    parts: list[pd.DataFrame] = []
    singles: dict[str, str] = {}
    for given, file in files.items():
        if is_image(given) and file.is_file():
            singles[given] = (file.parent.resolve() / file.name).as_posix()
            continue
        settings.path = given
        table = _read(settings)
        if len(files) == 1:
            return table
        if table.container is not None:
            raise UserError(f"{given} ({table.description}) must be the only input.")
        parts += [_single_rows(singles), table.rows]
        singles = {}
    rows = pd.concat([*parts, _single_rows(singles)], ignore_index=True)
    # A tile keeps its first place and name, and takes its label from whichever input knows it.
    rows = merge_repeats(rows, rows["location"]).reset_index(drop=True)
    # Two manifests may use one relative path for different files.
    rows["path"] = rows["path"].mask(rows["path"].duplicated(keep=False), rows["location"])
    return TileTable(rows, "tiles")


def _single_rows(locations: dict[str, str]) -> pd.DataFrame:
    return make_rows(path=list(locations), location=list(locations.values()))


def _read(data: ConfigDict) -> TileTable:
    is_frame = data.path.startswith(in_memory.SCHEME)
    if data.path.startswith(SCHEMES) and not is_frame:
        return read_source(data)
    if Path(data.path).expanduser().is_dir():
        return _whole_folder(data)
    faults: list[Problem] = []
    table = (in_memory.read_stored if is_frame else read_file)(data, faults, needs_labels=False)
    report(faults, None)
    return table


def _whole_folder(data: ConfigDict) -> TileTable:
    """Every image in a folder, whatever its lists leave out; labelled if its layout is clear."""
    listing, faults = list_folder(data.path), list[Problem]()
    table = read_folder(listing, data, faults)
    if table.container is not None or data.magnification:
        return table
    rows = listing.rows(listing.images).drop_duplicates("location")
    if faults:
        logger.warning("No labels are taken from %s. %s", data.path, faults[0].message)
        return TileTable(rows.reset_index(drop=True), "tiles")
    known = table.rows.drop(columns="path").drop_duplicates("location")
    labelled = rows[["path", "location"]].merge(known, on="location", how="left").fillna("")
    return table.take(labelled[rows.columns])
