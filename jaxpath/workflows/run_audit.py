"""The audit inside a training run, which reads no test tile and needs no other weights."""

import dataclasses
import functools
import logging
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from ml_collections import ConfigDict

from jaxpath import cluster
from jaxpath.data.prepare import PreparedData
from jaxpath.data.tiles import Tiles
from jaxpath.devices import Devices
from jaxpath.evaluation.stage_features import embed_tiles
from jaxpath.label_quality.assessment import Assessment
from jaxpath.label_quality.held_out import HeldOut, Mask
from jaxpath.label_quality.issues import ISSUES_FILE
from jaxpath.progress import progress
from jaxpath.report.review import REVIEW_FILE
from jaxpath.workflows import judging
from jaxpath.workflows.judging import AuditReport, Verdicts
from jaxpath.workflows.load import Run
from jaxpath.workflows.starting_point import StartingPoint

logger = logging.getLogger(__name__)

NOT_HELD_OUT = (
    "These scores are the trained model's own, and are not held out: labels that it has memorised "
    "count as right, so the rate may be too low. `jaxpath audit` holds them out."
)


@dataclasses.dataclass(eq=False)
class RunAudit:
    config: ConfigDict
    data: PreparedData
    start: StartingPoint
    devices: Devices
    folder: Path

    def assessment(self) -> Assessment:
        """The training labels, judged on the features of the run's first weights."""
        return self._held_out[0].assessment

    def before_training(self) -> None:
        if self.start.source and not (self.folder / REVIEW_FILE).exists():
            self._write(*self._held_out)

    def after_training(self, run: Run) -> None:
        """Random weights have poor features, so their runs report the trained model's opinion."""
        if self.start.source or (self.folder / REVIEW_FILE).exists():
            return
        with progress("Scoring the labels", len(self._rows)) as advance:
            logits = run.model.inference().on_tiles(self._tiles, advance)

        def score(some: Mask) -> HeldOut:
            return HeldOut(logits[some], np.ones(some.sum(), bool))

        self._write(*judging.judge_in_turn(self._rows, score, self.data.classes, "val"))

    @functools.cached_property
    def _rows(self) -> pd.DataFrame:
        return judging.rows_to_judge(self.data.rows, self.config.data).query("split != 'test'")

    @property
    def _tiles(self) -> Tiles:
        positions, paths = self._rows.index.to_numpy(), self._rows["path"].tolist()
        return Tiles.unlabelled(self.data.pixels, positions, paths)

    @functools.cached_property
    def _held_out(self) -> tuple[Verdicts, dict[str, Verdicts]]:
        variables = self.start.variables(jax.random.key(self.config.seed))
        embedding = embed_tiles(self.start.backbone, variables, self._tiles, self.devices)
        score = functools.partial(judging.hold_out, self._rows, embedding, self.data.classes)
        return judging.judge_in_turn(self._rows, score, self.data.classes, "val")

    def _write(self, main: Verdicts, apart: dict[str, Verdicts]) -> None:
        is_held_out = bool(self.start.source)
        report = AuditReport.of(
            main,
            apart,
            held_out=is_held_out,
            cautions=judging.cautions(self._rows, self.start) if is_held_out else [NOT_HELD_OUT],
            data=self.config.data.path,
            encoder={"name": self.config.model.name, "weights": self.start.source},
        )
        earlier = judging.earlier_review(self.config.data)
        cluster.by_leader(report.write, self.folder, self.data.pixels, earlier)
        logger.info("%s\nSee %s.", report.summary(), self.folder / ISSUES_FILE)
