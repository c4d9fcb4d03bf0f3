"""Orbax checkpoints: the newest few, named by the epochs done."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import flax.serialization
import jax
import numpy as np
import orbax.checkpoint as ocp

from jaxpath.errors import UserError
from jaxpath.methods.protocol import Phase
from jaxpath.models.base import Variables
from jaxpath.training.state import TrainState

KEPT_CHECKPOINTS = 2

# How the epoch that gives a run's result is chosen.
Selection = Literal["last", "validation"]
# The networks that a run keeps beside its state: at those epochs, and after pretraining.
Milestone = Literal["last", "validation", "pretrained"]
Record = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """Networks, by name, as they stood after `epoch`."""

    epoch: int
    networks: Mapping[str, Variables]


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """All that a run needs to go on. The history is inside, so it always matches the state."""

    state: TrainState
    history: Sequence[Record]
    snapshots: Mapping[Milestone, Snapshot]


class Checkpoints:
    """A folder of checkpoints. Saving is asynchronous: leaving a `with` block waits for it."""

    def __init__(self, folder: Path) -> None:
        options = ocp.CheckpointManagerOptions(
            preservation_policy=ocp.checkpoint_managers.LatestN(KEPT_CHECKPOINTS),
        )
        self._manager = ocp.CheckpointManager(folder.absolute(), options=options)

    def __enter__(self) -> "Checkpoints":
        return self

    def __exit__(self, *exception: object) -> None:
        self._manager.close()

    @property
    def epochs_done(self) -> int:
        return self._manager.latest_step() or 0

    def save(self, checkpoint: Checkpoint) -> None:
        snapshots = checkpoint.snapshots
        trees: dict[str, Any] = {name: each.networks for name, each in snapshots.items()}
        trees["state"] = flax.serialization.to_state_dict(checkpoint.state)
        progress = {
            "history": checkpoint.history,
            "snapshots": {name: snapshot.epoch for name, snapshot in snapshots.items()},
        }
        items = {name: ocp.args.PyTreeSave(tree) for name, tree in trees.items()}
        self._manager.save(
            len(checkpoint.history),
            args=ocp.args.Composite(progress=ocp.args.JsonSave(progress), **items),
        )

    def restore(self, phases: Sequence[Phase]) -> Checkpoint:
        """The newest checkpoint, or the start of a run if there is none."""
        if not self.epochs_done:
            return Checkpoint(TrainState.empty(), [], {})
        history = self._progress()["history"]
        state = TrainState(**self._tree("state"))
        phase = next(phase for phase in phases if phase.name == history[-1]["phase"])
        # Optax's state is stored as plain dictionaries; its types come from the optimiser.
        opt_types = {
            name: jax.eval_shape(optimizer.init, state.variables[name]["params"])
            for name, optimizer in phase.optimizers.items()
        }
        opt_states = flax.serialization.from_state_dict(opt_types, state.opt_states)
        return Checkpoint(state.replace(opt_states=opt_states), history, self.snapshots())

    def snapshots(self) -> dict[Milestone, Snapshot]:
        """The networks alone, which need no method to read them."""
        epochs = self._progress()["snapshots"] if self.epochs_done else {}
        names = {epoch: name for name, epoch in epochs.items()}
        by_epoch = {epoch: Snapshot(epoch, self._tree(name)) for epoch, name in names.items()}
        return {name: by_epoch[epoch] for name, epoch in epochs.items()}

    def _progress(self) -> dict[str, Any]:
        return self._item("progress", ocp.args.JsonRestore())

    def _tree(self, name: str) -> dict[str, Any]:
        return jax.tree.map(np.asarray, self._item(name, ocp.args.PyTreeRestore()))

    def _item(self, name: str, how: ocp.args.CheckpointArgs) -> Any:
        epoch = self.epochs_done
        try:
            return self._manager.restore(epoch, args=ocp.args.Composite(**{name: how}))[name]
        except Exception as error:  # Orbax and TensorStore raise many types, plain Exception too.
            raise UserError(
                f"Cannot read the checkpoint {self._manager.directory / str(epoch)}. If it is "
                "damaged, move it away: the one before it is then used.\n"
                f"{type(error).__name__}: {str(error)[:200]}"
            ) from error
