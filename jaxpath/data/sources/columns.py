"""Which column of a user's table plays which role."""

import dataclasses
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from jaxpath.data.problems import some_of
from jaxpath.data.sources.tables import read_numbered
from jaxpath.data.sources.workbooks import UNCALCULATED
from jaxpath.errors import UserError

RESOLUTION = "microns_per_pixel"
_TILE = "(file|image|img|tile|patch)"
_ID = "(id|no|nr|num|number|name|code|barcode)?"
_LONG_ID = "(id|uid|uuid|identifier|barcode|key|pseudonym)"
# Patterns for headings reduced to lower-case letters and digits, the surest first.
HEADINGS = {
    "path": (
        "path",
        f"{_TILE}(file)?path",
        f"{_TILE}(file)?name|{_TILE}?file",
        f"{_TILE}(id)?",
        "id",
        "name",
    ),
    "label": (
        "label",
        "labels|(class|majorityvote)label|(class|label)name|class|category|target",
        "diagnosis",
    ),
    "split": ("split", "partition|subset|set|splitname|datasplit"),
    "patient": (
        "patient",
        f"patient{_ID}",
        f"(case|subject|participant){_ID}",
        f".*patient(submitter)?{_LONG_ID}|patients|(p|pt|pat)id|mrn",
        f".*(case|subject|participant|donor)(submitter)?{_LONG_ID}|donor",
    ),
    "slide": (
        "slide",
        f"(slide|wsi){_ID}",
        f".*(slide|wsi)(submitter)?{_LONG_ID}|slides",
        "(source|parent)?(slide|wsi)(file)?(name|path)?",
    ),
    "site": ("site", f"(site|centre|center|hospital|institution){_ID}"),
    RESOLUTION: ("micronsperpixel",),
}


@dataclasses.dataclass(frozen=True)
class Columns:
    """A user's table, with the columns that have a role under that role's name.

    Attributes:
        cells: Those columns, indexed by row number.
        headings: The table's own heading for each role.
        spare: The headings that have no role.
    """

    file: Path
    cells: pd.DataFrame
    headings: dict[str, str]
    spare: list[str]

    def where(self, rows: pd.DataFrame) -> str:
        return f"{self.file}, row{'s' if len(rows) > 1 else ''} {some_of(rows.index)}"

    def lacks(self, role: str) -> str:
        """The message for a column that is not there."""
        among = f" among {_quoted(self.spare)}" if self.spare else ""
        return (
            f"{self.file} has no {role} column{among}. Head one {role!r}, "
            f"or name it with --config.data.columns.{role}=NAME."
        )


def read_columns(file: Path, named: Mapping[str, str]) -> Columns:
    """Read a table. `named` has the heading that the user gave for each role, or ""."""
    named = {role: name for role, name in named.items() if name}
    usual = re.compile("|".join(pattern for tiers in HEADINGS.values() for pattern in tiers))
    given = set(map(_plain, named.values()))
    table = read_numbered(
        file, lambda cell: bool(cell and (_plain(cell) in given or usual.fullmatch(_plain(cell))))
    )
    everything = table.columns.tolist()
    spare = [heading for heading in everything if _plain(heading) not in given]
    headings = {}
    for role, patterns in HEADINGS.items():
        matches = _called(everything, named[role]) if role in named else []
        matches = matches or _first_matches(spare, patterns)
        if len(matches) > 1:
            raise UserError(
                f"{file} has several columns that could be the {role}: {_quoted(matches)}. "
                f"Rename one, or choose with --config.data.columns.{role}=NAME."
            )
        if matches:
            headings[role] = matches[0]
            spare = [heading for heading in spare if heading != matches[0]]
    cells = pd.DataFrame({role: table[name] for role, name in headings.items()}, index=table.index)
    columns = Columns(file, cells, headings, spare)
    if len(uncalculated := cells[(cells == UNCALCULATED).any(axis=1)]):
        raise UserError(
            f"{columns.where(uncalculated)}: a formula has no saved value. Open the workbook in a "
            'spreadsheet, recalculate it and save it as "CSV UTF-8".'
        )
    return columns


def require_named(named: Mapping[str, str], tables: Sequence[Columns]) -> None:
    """Every column that the user named must be in one of the tables."""
    headings = [name for table in tables for name in (*table.headings.values(), *table.spare)]
    for role, name in named.items():
        if name and not _called(headings, name):
            raise UserError(
                f"data.columns.{role} is {name!r}, but the columns of "
                f"{' and '.join(str(table.file) for table in tables)} are {_quoted(headings)}."
            )


def _called(headings: list[str], name: str) -> list[str]:
    exact = [heading for heading in headings if heading == name]
    return exact or [heading for heading in headings if _plain(heading) == _plain(name)]


def _first_matches(headings: list[str], patterns: tuple[str, ...]) -> list[str]:
    for pattern in patterns:
        if matches := [name for name in headings if re.fullmatch(pattern, _plain(name))]:
            return matches
    return []


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", heading).casefold())


def _quoted(headings: list[str]) -> str:
    return ", ".join(map(repr, headings))
