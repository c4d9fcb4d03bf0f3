"""The audit inside a training run, which reads no test tile and needs no other weights."""

import dataclasses
import functools
import logging
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from ml_collections import ConfigDict

from jaxpath.data.prepare import PreparedData
from jaxpath.data.tiles import Tiles
from jaxpath.devices import Devices
from jaxpath.evaluation.stage_features import embed_tiles
from jaxpath.label_quality.assessment import Assessment
from jaxpath.label_quality.held_out import HeldOut
from jaxpath.label_quality.issues import ISSUES_FILE, SUMMARY_FILE
from jaxpath.progress import progress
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

    def before_training(self) -> Assessment:
        """The training labels, judged on the features of the run's first weights."""
        main, apart = self._held_out
        if self.start.source:
            self._write(main, apart)
        return main.assessment

    def after_training(self, run: Run) -> None:
        """Write the audit's files, unless the method has already asked for it."""
        if (self.folder / SUMMARY_FILE).exists():
            return
        if self.start.source:
            self._write(*self._held_out)
            return
        with progress("Scoring the labels", len(self._rows)) as advance:
            logits = run.inference(run.selected).on_tiles(self._tiles, advance)
        verdicts = {}
        for split, rows in self._rows.groupby("split"):
            scores = logits[self._rows["split"] == split]
            everything = np.ones(len(rows), bool)
            verdicts[str(split)] = judging.judge(
                rows, HeldOut(scores, everything), self.data.classes
            )
        self._write(verdicts.pop("train"), verdicts)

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
        return judging.judge_in_turn(self._rows, embedding, self.data.classes, "val")

    def _write(self, main: Verdicts, apart: dict[str, Verdicts]) -> None:
        if (self.folder / SUMMARY_FILE).exists():
            return
        is_held_out = bool(self.start.source)
        report = AuditReport.of(
            main,
            apart,
            held_out=is_held_out,
            cautions=judging.cautions(self._rows, self.start) if is_held_out else [NOT_HELD_OUT],
            data=self.config.data.path,
            encoder={"name": self.config.model.name, "weights": self.start.source},
        )
        report.write(self.folder, self.data.pixels, self.config.data)
        logger.info("%s\nSee %s.", report.summary(), self.folder / ISSUES_FILE)
