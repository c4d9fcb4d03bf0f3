"""Co-teaching (Han et al. 2018): each network learns the tiles that its peer finds easiest."""

import dataclasses
import functools
from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np

from jaxpath.batch_axis import global_mean
from jaxpath.errors import require_shares
from jaxpath.losses.classification import cross_entropy
from jaxpath.methods.peers import (
    OTHER,
    PEERS,
    forget_share,
    new_peers,
    smallest_losses,
    train_peers,
)
from jaxpath.methods.protocol import (
    EpochPlan,
    EpochStart,
    Method,
    Model,
    Outcome,
    Phase,
    Step,
    Task,
    shuffled_pass,
)


@dataclasses.dataclass(frozen=True)
class CoTeaching(Method):
    noise_robust = needs_noise_rate = True

    ramp_share: float = 0.2

    def __post_init__(self) -> None:
        require_shares(self, "ramp_share")

    def phases(self, task: Task) -> list[Phase]:
        def plan_epoch(start: EpochStart) -> EpochPlan:
            tables = {} if start.epoch else {"noise_rate": np.float32(task.noise_rate())}
            return shuffled_pass(start)._replace(tables=tables)

        loss = functools.partial(self.loss, task)
        return [Phase("train", task.epochs, new_peers(task), loss, PEERS, plan_epoch)]

    def loss(self, task: Task, models: Mapping[str, Model], step: Step) -> Outcome:
        batch, forget = step.batches["train"], forget_share(step, self.ramp_share * task.epochs)
        logits, moved = train_peers(task, models, step)
        losses = {name: cross_entropy(logits[name], batch.label) for name in PEERS}
        kept = {
            name: smallest_losses(losses[OTHER[name]], batch.mask, forget)
            | (batch.trusted & batch.mask)
            for name in PEERS
        }
        total = jnp.stack([global_mean(losses[name], kept[name]) for name in PEERS]).sum()
        metrics = {
            "accuracy": global_mean(logits["first"].argmax(-1) == batch.label, batch.mask),
            "flagged_share": global_mean(~kept["first"], batch.mask),
        }
        return Outcome(total, moved, metrics)
