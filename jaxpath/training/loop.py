"""The one training loop. It knows phases, and no method by name."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
import scipy.special

from jaxpath.data.tiles import Tiles
from jaxpath.devices import Devices
from jaxpath.evaluation.inference import Inference
from jaxpath.evaluation.neighbours import knn_accuracy
from jaxpath.methods.protocol import Phase
from jaxpath.models.classifier import with_temperature
from jaxpath.progress import progress
from jaxpath.training.checkpoints import Checkpoint, Checkpoints, Record, Snapshot
from jaxpath.training.epoch import EpochRunner, Feed, require_finite
from jaxpath.training.history import HistoryWriter
from jaxpath.training.state import TrainState, enter_phase

logger = logging.getLogger(__name__)

CHECKPOINT_FOLDER = "checkpoints"
# A checkpoint costs as much as a short epoch, and little work is lost without it.
SECONDS_BETWEEN_SAVES = 15.0
# Steps fold their number into the seed's key, and never reach this one.
_INITIALISATION = 2**32 - 1


@dataclasses.dataclass(frozen=True)
class Trainer:
    phases: Sequence[Phase]
    pretraining: Feed
    training: Feed
    val_tiles: Tiles
    seed: int
    devices: Devices

    @property
    def total_epochs(self) -> int:
        return sum(phase.epochs for phase in self.phases)

    def fit(self, folder: Path) -> Checkpoint:
        """Train from the newest checkpoint in `folder` to the end, saving between epochs."""
        with contextlib.ExitStack() as stack:
            checkpoints = stack.enter_context(Checkpoints(folder / CHECKPOINT_FOLDER))
            latest = checkpoints.restore(self.phases)
            state, done = latest.state, len(latest.history)
            if 0 < done < self.total_epochs:
                logger.info("Resuming after epoch %d of %d.", done, self.total_epochs)
            history = HistoryWriter(folder, latest.history, self.total_epochs)
            stack.callback(history.close)
            advance = stack.enter_context(progress("Training", self.total_epochs - done))

            first_epoch, saved_at = 0, time.perf_counter()
            for position, phase in enumerate(self.phases):
                if done <= first_epoch:
                    state = self.enter(state, position)
                runner = self.runner(position)
                for epoch in range(max(done, first_epoch), first_epoch + phase.epochs):
                    started = time.perf_counter()
                    state, figures = runner.run(state, epoch, advance)
                    figures |= self._validate(phase, state)
                    require_finite((state, figures), f"the model after epoch {epoch + 1}")
                    figures["seconds"] = time.perf_counter() - started
                    record = {"epoch": epoch + 1, "phase": phase.name, **figures}
                    latest = _after_epoch(latest, phase, state, record)
                    ends_phase = epoch + 1 == first_epoch + phase.epochs
                    if phase.encoder and ends_phase:
                        latest = _after_pretraining(latest, phase)
                    if ends_phase or time.perf_counter() - saved_at >= SECONDS_BETWEEN_SAVES:
                        checkpoints.save(latest)
                        saved_at = time.perf_counter()
                    history.write(record)
                first_epoch += phase.epochs
        return latest

    def enter(self, state: TrainState, position: int) -> TrainState:
        """The state at the start of the phase at `position`."""
        key = jax.random.fold_in(jax.random.key(self.seed), _INITIALISATION)
        previous = self.phases[position - 1] if position else None
        return enter_phase(
            state, self.phases[position], previous, jax.random.fold_in(key, position)
        )

    def runner(self, position: int) -> EpochRunner:
        first_epoch = sum(phase.epochs for phase in self.phases[:position])
        phase = self.phases[position]
        feed = self.pretraining if phase.encoder else self.training
        return EpochRunner(phase, first_epoch, feed, self.seed, self.devices)

    def _validate(self, phase: Phase, state: TrainState) -> dict[str, float]:
        if not len(self.val_tiles) or not len(self.training.tiles):
            return {}
        if phase.encoder:
            encoder = phase.networks[phase.encoder].module, [state.variables[phase.encoder]]
            features = Inference(*encoder, self.devices, "features")
            return {"knn_accuracy": knn_accuracy(features, self.training.tiles, self.val_tiles)}
        if not phase.classifiers:
            return {}
        module = phase.networks[phase.classifiers[0]].module
        classifiers = [state.variables[name] for name in phase.classifiers]
        logits = Inference(module, classifiers, self.devices).on_tiles(self.val_tiles)
        labels, calibration = self.val_tiles.labels, {}
        if phase.temperature:
            calibration["temperature"] = phase.temperature(logits, self.val_tiles, state.tables)
        log_probs = scipy.special.log_softmax(logits, axis=-1)
        return {
            "val_accuracy": float(np.mean(logits.argmax(-1) == labels)),
            "val_loss": float(-log_probs[np.arange(len(labels)), labels].mean()),
            **calibration,
        }


def _after_epoch(
    earlier: Checkpoint, phase: Phase, state: TrainState, record: Record
) -> Checkpoint:
    """The next checkpoint. Among epochs that tie on validation, the later one is kept."""
    snapshots = dict(earlier.snapshots)
    if phase.classifiers:
        temperature = record.get("temperature", 1)
        classifiers = {
            name: with_temperature(state.variables[name], temperature) for name in phase.classifiers
        }
        snapshots["last"] = Snapshot(record["epoch"], classifiers)
    best = max((past.get("val_accuracy", 0) for past in earlier.history), default=0)
    if record.get("val_accuracy", -1) >= best:
        snapshots["validation"] = snapshots["last"]
    return Checkpoint(state, [*earlier.history, record], snapshots)


def _after_pretraining(latest: Checkpoint, phase: Phase) -> Checkpoint:
    trained = {name: latest.state.variables[name] for name in phase.optimizers}
    snapshot = Snapshot(len(latest.history), trained)
    return dataclasses.replace(latest, snapshots={**latest.snapshots, "pretrained": snapshot})
