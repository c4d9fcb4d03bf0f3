"""Joint optimisation (Tanaka et al. 2018): rewrite the labels, then train afresh on them."""

import dataclasses
import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from jaxpath.batch_axis import global_mean
from jaxpath.errors import require_non_negative, require_shares
from jaxpath.losses.classification import entropy, prior_penalty, soft_cross_entropy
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

MOST_RECORDS = 10


@dataclasses.dataclass(frozen=True)
class JointOptimisation(Method):
    noise_robust = True

    prior_weight: float = 1.0
    entropy_weight: float = 0.5
    warmup_share: float = 0.35

    def __post_init__(self) -> None:
        require_non_negative(self, "prior_weight", "entropy_weight")
        require_shares(self, "warmup_share")

    def phases(self, task: Task) -> list[Phase]:
        def stage(name: str, first_epoch: int) -> Phase:
            return Phase(
                name,
                task.epochs,
                {"classifier": task.new_classifier(first_epoch)},
                functools.partial(self.loss, task, relabelling=not first_epoch),
                ["classifier"],
                functools.partial(self.plan_epoch, task, first_epoch),
            )

        return [stage("relabel", 0), stage("retrain", task.epochs)]

    def plan_epoch(self, task: Task, first_epoch: int, start: EpochStart) -> EpochPlan:
        """After the warm-up, a label is the mean of the tile's last few predictions."""
        epoch, warmup = first_epoch + start.epoch, max(round(self.warmup_share * task.epochs), 1)
        given = np.eye(task.classifier.num_classes, dtype=np.float32)[task.labels]
        tables = {}
        if epoch == 0:
            records = given[:, None].repeat(min(warmup, MOST_RECORDS), 1)
            tables = {"targets": given, "records": records, "prior": given.mean(0)}
        elif warmup <= epoch <= task.epochs:
            predicted = start.tables["records"].mean(1)
            # Or a rare class that the network has yet to learn would be relabelled away.
            is_learnt = np.isin(task.labels, task.labels[predicted.argmax(1) == task.labels])
            tables = {"targets": np.where((task.trusted | ~is_learnt)[:, None], given, predicted)}
        return shuffled_pass(start)._replace(tables=tables)

    def loss(
        self, task: Task, models: Mapping[str, Model], step: Step, *, relabelling: bool
    ) -> Outcome:
        batch = step.batches["train"]
        mean = functools.partial(global_mean, weights=batch.mask)
        images = task.weak(step.tile_keys(batch), batch.image)
        outputs, classifier = models["classifier"].train(images, batch.mask)
        logits, targets = outputs.logits, step.tables["targets"][batch.index]
        total, rows = mean(soft_cross_entropy(logits, targets)), {}
        if relabelling:
            probs, earlier = jax.nn.softmax(logits), step.tables["records"][batch.index]
            total += self.prior_weight * prior_penalty(mean(probs), step.tables["prior"])
            total += self.entropy_weight * mean(entropy(logits))
            records = jnp.concatenate([earlier[:, 1:], probs[:, None]], axis=1)
            rows["records"] = Rows(batch.index, records, batch.mask)
        metrics = {
            "accuracy": mean(logits.argmax(-1) == batch.label),
            "relabelled_share": mean(targets.argmax(-1) != batch.label),
        }
        return Outcome(total, {"classifier": classifier}, metrics, rows)
