"""A folder that is no published data set: class folders, slide folders, or tiles and a manifest."""

import logging
import posixpath
from pathlib import Path

import pandas as pd
from ml_collections import ConfigDict

from jaxpath.data.problems import Problem, some_of
from jaxpath.data.sources.columns import read_columns, require_named
from jaxpath.data.sources.faults import warn_left_out
from jaxpath.data.sources.folders import folder_rows, in_folders
from jaxpath.data.sources.implied_slides import with_subfolder_slides
from jaxpath.data.sources.listing import Listing
from jaxpath.data.sources.manifest import read_manifest
from jaxpath.data.sources.settings import allow_only
from jaxpath.data.sources.slide_labels import label_by_slide
from jaxpath.data.sources.tables import TABLE_SUFFIXES
from jaxpath.data.table import GROUPS, TileTable
from jaxpath.errors import UserError

logger = logging.getLogger(__name__)

# The tables that `predict`, `audit` and the review page write list tiles too.
RESULT_HEADINGS = {"prediction", "suggested_label", "given_label"}


def read_own_folder(listing: Listing, data: ConfigDict, faults: list[Problem]) -> TileTable:
    allow_only(data, "a folder of tiles", "columns", "slide_labels")
    folder_faults: list[Problem] = []
    rows = folder_rows(listing, folder_faults)
    manifests = _manifests(listing, data, faults)
    if len(manifests) == 1:
        manifest_faults: list[Problem] = []
        table = read_manifest(manifests[0], data, manifest_faults, needs_labels=not _classes(rows))
        by_file = rows.drop_duplicates("location").set_index("location")
        if _supersedes(table.rows, by_file):
            faults.extend(manifest_faults)
            unlisted = by_file["path"][~by_file.index.isin(table.rows["location"])]
            warn_left_out(unlisted.tolist(), f"as {manifests[0]} does not list them")
            return table.take(_filled_from_folders(table.rows, by_file))
        if set(table.classes) & _classes(rows) and (table.rows[list(GROUPS)] == "").all(axis=None):
            # The folders are plainly classes, and the table knows of no group to keep together.
            logger.warning("The class folders are read, not %s, which differs.", manifests[0])
            manifests = []
    if manifests:
        message = (
            f"It is unclear what describes the tiles in {listing.given}: its subfolders or "
            f"{some_of(manifests)}. Give a manifest's own path to use it, or move the tables "
            "out to use the subfolders as classes."
        )
        faults.append(Problem("manifest_or_folders", message, [str(file) for file in manifests]))
    faults.extend(folder_faults)
    if data.slide_labels:
        return _slide_folders(rows, data, faults)
    if not faults:  # Otherwise data.columns may be meant for a table that could not be used.
        allow_only(data, "class folders")
    loose = rows["path"][rows["label"] == ""]
    has_labels = len(loose) < len(rows)
    if has_labels and not loose.empty:
        logger.warning("In no class folder, and so unlabelled: %s.", some_of(loose))
    description = "class folders" if has_labels else "a folder of unlabelled tiles"
    return with_subfolder_slides(TileTable(rows, description), listing, faults)


def _manifests(listing: Listing, data: ConfigDict, faults: list[Problem]) -> list[Path]:
    """The tables above the images that list some of them."""
    top = posixpath.commonpath([listing.images[0], listing.images[-1]]) + "/"
    slide_table = Path(data.slide_labels).expanduser().resolve()
    tables = [
        Path(listing.given).expanduser() / file
        for file in listing.others
        if file.lower().endswith(TABLE_SUFFIXES)
        and top.startswith(file[: file.rfind("/") + 1])
        and not posixpath.basename(file).startswith(("~$", "sample_submission"))
    ]
    tables = [t for t in tables if t.resolve() != slide_table and t.is_file() and t.stat().st_size]
    return [table for table in tables if _lists_tiles(table, listing, data, faults)]


def _lists_tiles(file: Path, listing: Listing, data: ConfigDict, faults: list[Problem]) -> bool:
    if data.corrections and file.resolve() == Path(data.corrections).expanduser().resolve():
        return False
    try:
        table = read_columns(file, data.columns.to_dict())
    except UserError as error:
        message = f"{error} If it does not describe the tiles, move it out of their folder."
        faults.append(Problem("unreadable_table", message, [str(file)]))
        return False
    if RESULT_HEADINGS & set(table.spare):
        return False
    names = {image.rpartition("/")[2].casefold() for image in listing.images}
    names |= {name.rpartition(".")[0] for name in names}
    paths = table.cells.get("path", ())
    if any(path.replace("\\", "/").rpartition("/")[2].casefold() in names for path in paths):
        return True
    logger.warning("%s is not used, as it has no path column that lists these tiles.", file)
    return False


def _classes(rows: pd.DataFrame) -> set[str]:
    """The folders' names, if there are enough of them to be classes."""
    names = set(rows["label"].unique()) - {""}
    return names if len(names) > 1 else set()


def _supersedes(listed: pd.DataFrame, by_file: pd.DataFrame) -> bool:
    """Whether using the manifest loses and contradicts nothing that the folders say."""
    classes = _classes(by_file)
    by_folder = by_file["label"][by_file["label"].isin(classes)]
    labels = listed.set_index("location")["label"].reindex(by_folder.index)
    return bool(labels.notna().all() and not (labels.isin(classes) & (labels != by_folder)).any())


def _filled_from_folders(listed: pd.DataFrame, by_file: pd.DataFrame) -> pd.DataFrame:
    """Take the labels or the splits from the folders if the manifest has none."""
    for column in ("label", "split"):
        by_folder = listed["location"].map(by_file[column]).fillna("").astype(str)
        if (listed[column] == "").all() and by_folder[by_folder != ""].nunique() > 1:
            listed = listed.assign(**{column: by_folder})
    return listed


def _slide_folders(rows: pd.DataFrame, data: ConfigDict, faults: list[Problem]) -> TileTable:
    if (rows["label"] == "").all():
        raise UserError(
            f"data.slide_labels needs each tile's slide. Give {data.path} a subfolder for each "
            "slide, or use a manifest with a slide column."
        )
    table = read_columns(Path(data.slide_labels).expanduser(), data.columns.to_dict())
    require_named(data.columns.to_dict(), [table])
    rows = label_by_slide(rows.assign(slide=rows["label"], label=""), in_folders, table, faults)
    return TileTable(rows, f"slide folders, labelled by {table.file.name}")
