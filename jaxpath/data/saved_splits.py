"""A run's splits.csv, written from the rows and matched back to the source later."""

import os
import re
import unicodedata

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxpath.data.corrections import BEFORE_REVIEW
from jaxpath.data.problems import counted, some_of
from jaxpath.data.table import GROUPS
from jaxpath.errors import UserError

_ALWAYS = ("path", "split", "label")
_WHERE_KNOWN = (*GROUPS, "family", "group", "original_label", "decision", BEFORE_REVIEW, "digest")


def to_saved(rows: pd.DataFrame) -> pd.DataFrame:
    """The columns worth saving, indexed from 0."""
    known = [name for name in _WHERE_KNOWN if name in rows and (rows[name] != "").any()]
    return rows[[*_ALWAYS, *known]].reset_index(drop=True)


def from_saved(source_rows: pd.DataFrame, saved: pd.DataFrame) -> pd.DataFrame:
    """The source's rows that `saved` names, in its order, with its splits, labels and groups."""
    saved = saved.fillna("").astype(str)
    positions = pd.Index(source_rows["path"]).get_indexer(pd.Index(saved["path"]))
    if (positions < 0).any():
        positions = _positions_after_a_move(source_rows["path"].tolist(), saved["path"].tolist())
    if missing := saved["path"][positions < 0].tolist():
        raise UserError(
            f"The data lacks {counted(len(missing), 'tile')} of this run: {some_of(missing, 3)}.\n"
            "Point --data at the tiles that the run began with, or train in a new --workdir."
        )
    if unknown := sorted(set(saved["label"].unique()) - {"", *source_rows["label"].unique()}):
        raise UserError(
            f"The run's splits.csv has the class {some_of(map(repr, unknown))}, but the data has "
            "not.\nRestore whichever was changed, or train in a new --workdir."
        )
    decided = {
        name: saved[name].to_numpy()
        for name in (
            "split",
            "label",
            "family",
            "group",
            "original_label",
            "decision",
            BEFORE_REVIEW,
        )
        if name in saved
    }
    return source_rows.iloc[positions].assign(family="").assign(**decided)


def _positions_after_a_move(paths: list[str], saved_paths: list[str]) -> Int[np.ndarray, " saved"]:
    """Match the paths below the source's folder, trying each place where it may end in the old."""
    # macOS stores accents apart from their letters, and a copy may change that.
    now, before = ([unicodedata.normalize("NFC", path) for path in p] for p in (paths, saved_paths))
    position_of = {path: position for position, path in enumerate(now)}
    folder, old_folder = (os.path.commonprefix(p) for p in (now, before))  # noqa: RUF071
    folder = folder[: folder.rfind("/") + 1]
    ends = [0, *(slash.end() for slash in re.finditer("/", old_folder))]
    tries = np.array([[position_of.get(folder + p[end:], -1) for p in before] for end in ends])
    return tries[(tries >= 0).sum(axis=1).argmax()]
