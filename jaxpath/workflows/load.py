"""A trained run, opened for use."""

import functools
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from jaxpath.config.overrides import reading_settings
from jaxpath.data.decoding import decode_chunks
from jaxpath.data.sources import find_tiles
from jaxpath.devices import Devices
from jaxpath.errors import UserError
from jaxpath.evaluation.inference import Inference
from jaxpath.methods.pretraining import ENCODER
from jaxpath.models.base import Variables
from jaxpath.progress import progress
from jaxpath.training.checkpoints import Checkpoints, Snapshot
from jaxpath.training.loop import CHECKPOINT_FOLDER
from jaxpath.workflows.configure import build_classifier
from jaxpath.workflows.results import prediction_table, probabilities, read_metrics
from jaxpath.workflows.run_folder import METRICS_FILE, RunRecord

Inputs = str | Path | Sequence[str | Path]


def listed(inputs: Inputs) -> list[str]:
    return [str(inputs)] if isinstance(inputs, str | Path) else [str(each) for each in inputs]


class Run:
    """A run folder with at least one checkpoint.

    Attributes:
        snapshots: The model at the "last" epoch and at the best on "validation".
        pretrained: The networks at the end of pretraining, if there was any.
    """

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()
        self.record = RunRecord.read(self.folder)
        self.config = self.record.config
        self.classes = self.record.classes
        kept = {}
        if (self.folder / CHECKPOINT_FOLDER).is_dir():
            with Checkpoints(self.folder / CHECKPOINT_FOLDER) as checkpoints:
                kept = checkpoints.snapshots()
        if not kept:
            stage = "pretraining" if self.config.pretrain.epochs else "first epoch"
            raise UserError(
                f"{folder} has no checkpoint of a model: its {stage} has not ended, or they were "
                "removed."
            )
        self.pretrained = kept.pop("pretrained", None)
        self.snapshots = kept

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of the run's `metrics.json`; empty until it has been evaluated."""
        return read_metrics(self.folder / METRICS_FILE)

    def predict(self, inputs: Inputs, overrides: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Classify the tiles in image files, folders and manifests, one row a tile.

        Args:
            overrides: How to read the inputs, such as `{"data.columns.path": "picture"}`.
        """
        table = find_tiles(listed(inputs), reading_settings("", overrides))
        inference = self._selected_inference
        chunks = decode_chunks(table, self.record.preprocessing, inference.batch_size)
        with progress("Predicting", len(table.rows)) as advance:
            probs = probabilities(inference.on_chunks(chunks, advance))
        # A subfolder may name a slide or a batch, which is no label.
        labels = table.rows["label"].where(table.rows["label"].isin(self.classes), "")
        return prediction_table(table.rows["path"], labels, probs, self.classes)

    def inference(self, snapshot: Snapshot) -> Inference:
        """The model of one epoch. It runs in float32, whatever it was trained in."""
        module = build_classifier(self.config, self.record.backbone, len(self.classes))
        return Inference(module, list(snapshot.networks.values()), Devices())

    @property
    def selected(self) -> Snapshot:
        """The model that `train.select` names."""
        if not self.snapshots:
            raise UserError(
                f"{self.folder} holds a pretrained encoder, and no classifier. Finish the run, or "
                f"train one on it with {self.as_weights}"
            )
        return self.snapshots[self.config.train.select]

    @property
    def as_weights(self) -> str:
        """The flag that starts another run from this one."""
        return f"--config.model.weights={shlex.quote(str(self.folder))}"

    def backbone_variables(self) -> Variables:
        """The encoder as pretraining left it, which has seen no label, or else the classifier's."""
        if self.pretrained:
            return self.pretrained.networks[ENCODER]
        classifier = next(iter(self.selected.networks.values()))
        return {name: tree["backbone"] for name, tree in classifier.items() if "backbone" in tree}

    @functools.cached_property
    def _selected_inference(self) -> Inference:
        return self.inference(self.selected)


def load(run: str | Path | Run) -> Run:
    """Open a run folder, to predict with its model or read its results."""
    return run if isinstance(run, Run) else Run(run)
