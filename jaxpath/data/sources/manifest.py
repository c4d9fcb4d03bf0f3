"""Manifests: tables that list tiles."""

import logging
from pathlib import Path

import pandas as pd
from ml_collections import ConfigDict

from jaxpath.data.problems import Problem, some_of
from jaxpath.data.sources.cells import conflicts, merge_repeats, tidy_rows
from jaxpath.data.sources.columns import RESOLUTION, Columns, read_columns, require_named
from jaxpath.data.sources.faults import warn_left_out
from jaxpath.data.sources.implied_slides import with_named_slides
from jaxpath.data.sources.locating import locate
from jaxpath.data.sources.settings import allow_only
from jaxpath.data.sources.slide_labels import label_by_slide
from jaxpath.data.table import TileTable
from jaxpath.errors import UserError

logger = logging.getLogger(__name__)

RESOLUTION_TOLERANCE = 0.1


def read_manifest(
    file: Path,
    data: ConfigDict,
    faults: list[Problem],
    *,
    needs_labels: bool = True,
    home: Path | None = None,
) -> TileTable:
    """The tiles that a table lists, in its order. Paths start at `home`, or else beside it."""
    allow_only(data, "a manifest", "columns", "slide_labels")
    named = data.columns.to_dict()
    table = read_columns(file, named)
    slides = (
        [read_columns(Path(data.slide_labels).expanduser(), named)] if data.slide_labels else []
    )
    require_named(named, [table, *slides])
    for role in ("path", "slide") if slides else ("path",):
        if role not in table.headings:
            raise UserError(table.lacks(role))
    # With no spare column that could hold them, the tiles plainly have no labels.
    if needs_labels and not slides and "label" not in table.headings and table.spare:
        message = f"{table.lacks('label')} For unlabelled tiles, leave it empty."
        faults.append(Problem("no_label_column", message, []))

    rows = _located_rows(table, (home or file.parent) / file.name, faults)
    known = rows[rows["slide"] != ""]
    faults.extend(conflicts(known, known["slide"], "slide", table.where, ("patient",)))
    if slides:
        rows = label_by_slide(rows, table.where, slides[0], faults)
    if table.spare or any(role != name for role, name in table.headings.items()):
        roles = ", ".join(f"{role} from {name!r}" for role, name in table.headings.items())
        logger.info("%s: %s; unused: %s.", file, roles, ", ".join(table.spare) or "none")
    tiles = TileTable(
        rows.reset_index(drop=True), f"manifest {file.name}", None, _resolution(table)
    )
    return tiles if table.headings.keys() & {"slide", "patient"} else with_named_slides(tiles)


def _resolution(table: Columns) -> float | None:
    """The tiles' microns per pixel, if the table gives every tile about the same."""
    if RESOLUTION not in table.cells:
        return None
    values = pd.to_numeric(table.cells[RESOLUTION].str.replace(",", "."), errors="coerce")
    if (abs(values / values.median() - 1) <= RESOLUTION_TOLERANCE).all() and values.min() > 0:
        return float(values.median())
    logger.warning("The tiles of %s share no one %s, so it is not used.", table.file, RESOLUTION)
    return None


def _located_rows(table: Columns, place: Path, faults: list[Problem]) -> pd.DataFrame:
    """One row for each file."""
    rows = tidy_rows(table, "path", faults)
    if rows.empty:
        raise UserError(f"{table.file} lists no tiles.")
    matches = locate(rows["path"].tolist(), place)
    rows["location"] = [files[0] for files in matches]
    unclear = rows[[len(files) > 1 for files in matches]]
    if not unclear.empty:
        rivals = next(files for files in matches if len(files) > 1)
        message = (
            f"{table.where(unclear)}: the path fits several files, such as {some_of(rivals)}. "
            "Give it in full, with its folder and extension."
        )
        faults.append(Problem("ambiguous_path", message, unclear["path"].tolist()))
    faults.extend(conflicts(rows, rows["location"], "path", table.where))
    repeats = rows["path"][rows["location"].duplicated()]
    warn_left_out(repeats.tolist(), f"as repeats of earlier rows of {table.file}")
    return merge_repeats(rows, rows["location"])
