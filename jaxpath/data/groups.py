"""Tiles that belong together, and the leaks when a split parts them."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from jaxpath.data.components import components
from jaxpath.data.problems import Problem, counted, some_of
from jaxpath.data.sources.implied_slides import named_slides
from jaxpath.data.table import TileTable

# The columns in which a shared value ties two tiles, in order of preference as a group's name.
TIES = ("patient", "slide", "family")

_LEAK_WORDS = {
    "patient": ("patient_leak", "patient"),
    "slide": ("slide_leak", "slide"),
    "family": ("duplicate_leak", "copied tile"),
}


def with_groups(rows: pd.DataFrame, families: Int[np.ndarray, " n"]) -> pd.DataFrame:
    """The rows with `family` ("" for a tile without copies) and `group`, the unit of splitting.

    A group is all the tiles that any chain of shared patients, slides and families joins.
    """
    has_copies = np.bincount(families)[families] > 1
    numbers = rows.index.to_numpy().astype(str)
    rows = rows.assign(family=np.where(has_copies, numbers[families], ""))
    positions = pd.Series(np.arange(len(rows)), rows.index)
    ties = [positions[rows[tie] != ""].groupby(rows[tie]) for tie in TIES]
    roots = components(
        len(rows),
        np.concatenate([tie.obj.to_numpy(int) for tie in ties]),
        np.concatenate([tie.transform("first").to_numpy(int) for tie in ties]),
    )
    names = "tile:" + pd.Series(numbers[roots], rows.index)
    for tie in reversed(TIES):
        if (known := rows[tie] != "").any():
            first_known = rows[tie].where(known).groupby(roots).transform("first")
            names = names.where(first_known.isna(), f"{tie}:" + first_known)
    return rows.assign(group=names)


def find_leaks(rows: pd.DataFrame) -> list[Problem]:
    """The patients, slides and families that have tiles in more than one split."""
    leaks = []
    for tie, (kind, noun) in _LEAK_WORDS.items():
        tied = rows[(rows[tie] != "") & (rows["split"] != "")]
        leaking = tied[tied.groupby(tie)["split"].transform("nunique") > 1]
        if len(leaking):
            leaking = leaking.sort_values(tie, kind="stable")
            names = leaking.drop_duplicates(tie)["path" if tie == "family" else tie].tolist()
            message = (
                f"{counted(len(names), noun)} in more than one split "
                f"({', '.join(sorted(leaking['split'].unique()))}): {some_of(names, 3)}."
            )
            leaks.append(Problem(kind, message, leaking["path"].tolist()))
    return leaks


def hidden_leaks(table: TileTable) -> list[Problem]:
    return [Problem("hidden_leak", table.hidden_groups, [])] if table.hidden_groups else []


def tied_to(rows: pd.DataFrame, others: pd.DataFrame) -> Bool[np.ndarray, " n"]:
    """Whether each row shares a patient, slide or family with any of `others`."""
    shared = [(rows[tie] != "") & rows[tie].isin(others[tie].unique()) for tie in TIES]
    return np.any(shared, axis=0)


def identities(rows: pd.DataFrame) -> pd.DataFrame:
    """The columns by which a tile is known in another data set."""
    rows = rows.reindex(columns=["path", "patient", "slide", "digest"], fill_value="")
    # A name gives the slide away even where the split could not keep that slide together.
    return rows.assign(slide=rows["slide"].where(rows["slide"] != "", named_slides(rows["path"])))


def sampling_units(rows: pd.DataFrame) -> pd.Series:
    """What an interval resamples: each tile's patient, or else its slide, its group or itself.

    `group` comes late because a copy among the training tiles can join two test slides into one,
    so that it may vary with data.limit.
    """
    units = "tile:" + rows["path"]
    for name in ("group", "slide", "patient"):
        if name in rows:
            units = units.where(rows[name] == "", f"{name}:" + rows[name])
    return units


def has_ids(rows: pd.DataFrame) -> pd.Series:
    """Whether each tile's patient or slide is known."""
    return (rows.reindex(columns=["patient", "slide"], fill_value="") != "").any(axis=1)


def find_overlap(
    rows: pd.DataFrame, seen: pd.DataFrame
) -> tuple[list[Problem], Bool[np.ndarray, " n"]]:
    """What `rows` share with the saved rows that a model has `seen`, and which rows share it.

    Families are not comparable between two data sets, so here a family is a digest of pixels.
    """
    rows, seen = (identities(part).rename(columns={"digest": "family"}) for part in (rows, seen))
    both = pd.concat([rows.assign(split="test"), seen.assign(split="train")], ignore_index=True)
    return find_leaks(both), tied_to(rows, seen)
