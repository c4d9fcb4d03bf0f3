"""From tiles and their features to an audit's report, for `audit` and for training runs alike."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import UInt8
from ml_collections import ConfigDict

from jaxpath.data.corrections import BEFORE_REVIEW, is_excluded, read_corrections
from jaxpath.data.groups import TIES, find_overlap, with_groups
from jaxpath.data.problems import counted
from jaxpath.data.sources import read_source
from jaxpath.data.table import labelled_rows
from jaxpath.errors import UserError
from jaxpath.label_quality import issues as issue_files
from jaxpath.label_quality.assessment import Assessment, assess
from jaxpath.label_quality.embedding import Embedding
from jaxpath.label_quality.held_out import HeldOut, Mask, held_out_scores
from jaxpath.label_quality.issues import ISSUES_FILE, SUMMARY_FILE
from jaxpath.label_quality.noise_model import UNVERIFIED, Labels
from jaxpath.report import review
from jaxpath.workflows.starting_point import StartingPoint

_PRINTED_GROUPS = 3
_SPLIT_NAMES = {"val": "Validation", "test": "Test"}


class Verdicts(NamedTuple):
    """What is found of one set of tiles."""

    assessment: Assessment
    issues: pd.DataFrame
    figures: dict[str, Any]


@dataclasses.dataclass(frozen=True, eq=False)
class AuditReport:
    """The content of audit.json, and of label_issues.csv with every column."""

    figures: dict[str, Any]
    issues: pd.DataFrame

    @classmethod
    def of(cls, main: Verdicts, apart: dict[str, Verdicts], **facts: Any) -> "AuditReport":
        """`apart` has the splits that were judged by themselves."""
        issues = pd.concat([each.issues for each in (main, *apart.values())])
        figures = main.figures | {split: each.figures for split, each in apart.items()} | facts
        return cls(figures, issue_files.most_suspect_first(issues))

    @property
    def noise_rate(self) -> float | None:
        """Outside the test split. None if the features cannot tell the classes apart."""
        return self.figures["noise_rate"]

    def summary(self) -> str:
        lines = [self.figures["verdict"]]
        lines += [
            f"{name} tiles: {self.figures[split]['verdict']}"
            for split, name in _SPLIT_NAMES.items()
            if split in self.figures
        ]
        if worst := [s for s in self.figures["slides"][:_PRINTED_GROUPS] if s["flagged"]]:
            shares = (f"{slide['name']} ({slide['share_wrong']:.0%})" for slide in worst)
            lines.append(f"Most suspect slides: {', '.join(shares)}.")
        return "\n".join([*lines, *self.figures["cautions"]])

    def write(
        self,
        folder: Path,
        pixels: UInt8[np.ndarray, "labelled h w channels"],
        earlier: pd.DataFrame,
    ) -> None:
        """`earlier` is from `earlier_review`."""
        require_only_results(folder)
        issue_files.write_issues(self.issues, folder / ISSUES_FILE)
        issue_files.write_summary(self.figures, folder)
        page = folder / review.REVIEW_FILE
        review.write_review(page, self.issues, self.figures, self.summary(), pixels, earlier)


def require_only_results(folder: Path) -> None:
    """Refuse a folder where an audit's files would replace anything of the user's."""
    for name in (ISSUES_FILE, SUMMARY_FILE, review.REVIEW_FILE):
        owner = review if name == review.REVIEW_FILE else issue_files
        if not owner.is_replaceable(folder / name):
            raise UserError(
                f"{folder / name} is not an earlier result as it was written. Move it, or choose "
                "another folder."
            )


def earlier_review(data: ConfigDict) -> pd.DataFrame:
    """`data.corrections` as `path`, `given_label`, `decision` and `label`."""
    if not data.corrections:
        return pd.DataFrame(columns=["path", "given_label", "decision", "label"], dtype=str)
    table = read_source(data)
    source = table.rows[["path", "label"]].rename(columns={"label": "given_label"})
    return source.join(read_corrections(data.corrections, table), how="inner")


def rows_to_judge(rows: pd.DataFrame, data: ConfigDict) -> pd.DataFrame:
    """The labelled rows, indexed like their pixels. Tiles of one `group` are held out together."""
    rows = labelled_rows(rows).reset_index(drop=True)
    absent = [name for name in (*TIES, BEFORE_REVIEW) if name not in rows]
    rows = rows.assign(**dict.fromkeys(absent, ""))
    # All of one patient, slides are held out; all of one slide, copies.
    families = pd.factorize(rows["family"].where(rows["family"] != "", "tile:" + rows["path"]))[0]
    for untied in (["patient"], ["patient", "slide"]):
        if data.split.by == "tile" or rows["group"][rows["split"] == "train"].nunique() == 1:
            rows["group"] = with_groups(rows.assign(**dict.fromkeys(untied, "")), families)["group"]
    return rows


def hold_out(
    rows: pd.DataFrame, embedding: Embedding, classes: Sequence[str], some: Mask
) -> HeldOut:
    given, verified, kept = _labels(rows[some], classes)
    groups = pd.factorize(rows["group"][some])[0]
    return held_out_scores(
        embedding[some], given, len(classes), groups=groups, verified=verified, teaches=kept
    )


def judge(rows: pd.DataFrame, held_out: HeldOut, classes: Sequence[str], only: Mask) -> Verdicts:
    """The verdicts on `only` some rows. If too few for a noise model, they share that of all."""
    given, verified, kept = _labels(rows, classes)
    shown = kept & only
    for fitted in (only, np.ones_like(only)):
        scores, checked = (each[fitted] for each in held_out)
        assessment = assess(
            scores, given[fitted], verified=verified[fitted], checked=checked, kept=shown[fitted]
        )
        if assessment.rate is not None or only.all():
            break
    issues = issue_files.issues_table(rows[shown], assessment, classes)
    return Verdicts(assessment, issues, issue_files.summarise(issues, assessment, classes))


def judge_in_turn(
    rows: pd.DataFrame, score: Callable[[Mask], HeldOut], classes: Sequence[str], split: str
) -> tuple[Verdicts, dict[str, Verdicts]]:
    """The other tiles and then those of `split`, whose labels must shape no others' verdicts.

    Args:
        score: The scores of some rows, made without the labels of the rest.
    """
    is_apart = (rows["split"] == split).to_numpy()
    main = judge(rows[~is_apart], score(~is_apart), classes, np.ones((~is_apart).sum(), bool))
    if is_excluded(rows)[is_apart].all():
        return main, {}
    return main, {split: judge(rows, score(np.ones_like(is_apart)), classes, is_apart)}


def cautions(rows: pd.DataFrame, start: StartingPoint) -> list[str]:
    """The ways in which the scores fall short of being held out."""
    found = []
    for tie in ("patient", "slide"):
        if (rows[rows[tie] != ""].groupby(tie)["group"].nunique() > 1).any():
            found = [f"No {tie} is held out, so one that is wrong throughout would be missed."]
    if (seen := start.tiles_seen()) is not None and (shared := find_overlap(rows, seen)[1].sum()):
        found.append(
            f"The run in model.weights has seen {counted(shared, 'tile')} of these, or their "
            "slides. If it learnt their labels, it hides the wrong ones: the rate is then too low."
        )
    return found


def _labels(rows: pd.DataFrame, classes: Sequence[str]) -> tuple[Labels, Labels, Mask]:
    """The labels as first given, those that a review has settled, and the tiles that it kept."""
    before, now = (
        pd.Index(classes).get_indexer(pd.Index(rows[name])) for name in (BEFORE_REVIEW, "label")
    )
    is_reviewed = before >= 0
    kept = ~is_excluded(rows).to_numpy()
    return np.where(is_reviewed, before, now), np.where(is_reviewed, now, UNVERIFIED), kept
