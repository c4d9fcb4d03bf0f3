"""Early-learning regularisation (Liu et al. 2020): stay near each tile's earlier predictions."""

import dataclasses
import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from jaxpath.batch_axis import global_mean
from jaxpath.errors import require_non_negative, require_shares
from jaxpath.losses.classification import cross_entropy
from jaxpath.methods.cljr import update_history
from jaxpath.methods.protocol import (
    EpochPlan,
    EpochStart,
    Method,
    Model,
    Outcome,
    Phase,
    Rows,
    Step,
    Task,
    shuffled_pass,
)

LEAST_PROBABILITY = 1e-4


@dataclasses.dataclass(frozen=True)
class ELR(Method):
    noise_robust = True

    strength: float = 1.5
    history_momentum: float = 0.7

    def __post_init__(self) -> None:
        require_non_negative(self, "strength")
        require_shares(self, "history_momentum")

    def phases(self, task: Task) -> list[Phase]:
        def plan_epoch(start: EpochStart) -> EpochPlan:
            empty = np.zeros((start.num_tiles, task.classifier.num_classes), np.float32)
            return shuffled_pass(start)._replace(tables={} if start.epoch else {"history": empty})

        networks, loss = {"classifier": task.new_classifier()}, functools.partial(self.loss, task)
        return [Phase("train", task.epochs, networks, loss, ["classifier"], plan_epoch)]

    def loss(self, task: Task, models: Mapping[str, Model], step: Step) -> Outcome:
        batch = step.batches["train"]
        images = task.weak(step.tile_keys(batch), batch.image)
        outputs, classifier = models["classifier"].train(images, batch.mask)
        probs = jax.nn.softmax(outputs.logits).clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
        earlier, latest = step.tables["history"][batch.index], probs / probs.sum(-1, keepdims=True)
        history = update_history(earlier, latest, self.history_momentum)
        penalty = jnp.where(batch.trusted, 0, jnp.log1p(-(history * probs).sum(-1)))
        losses = cross_entropy(outputs.logits, batch.label) + self.strength * penalty
        return Outcome(
            global_mean(losses, batch.mask),
            {"classifier": classifier},
            {"accuracy": global_mean(probs.argmax(-1) == batch.label, batch.mask)},
            {"history": Rows(batch.index, history, batch.mask)},
        )
