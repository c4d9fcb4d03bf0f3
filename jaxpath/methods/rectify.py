"""The default recipe, which is ours and no paper's: learn each tile's probable true class.

An audit gives the noise matrix and a first opinion of every tile. Before each later epoch an
averaged teacher gives a second, and Bayes' rule weighs both against the label.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Float, Int
from ml_collections import ConfigDict

from jaxpath.batch_axis import global_mean
from jaxpath.config.defaults import names_a_vit
from jaxpath.data.tiles import Tiles
from jaxpath.errors import require_shares
from jaxpath.label_quality.assessment import Assessment, assess
from jaxpath.label_quality.calibration import fit_temperature
from jaxpath.label_quality.held_out import Mask
from jaxpath.label_quality.noise_model import UNVERIFIED, Labels, Matrix, Scores
from jaxpath.losses.classification import soft_cross_entropy
from jaxpath.methods.averaging import averaged_teacher, copy_of_student
from jaxpath.methods.protocol import (
    EpochPlan,
    EpochStart,
    Method,
    Model,
    Outcome,
    Phase,
    Step,
    Tables,
    Task,
)

MOST_BOOST = 5.0


def label_likelihoods(matrix: Matrix, labels: Labels, trusted: Mask) -> Scores:
    """P(label | true class). A trusted label can only be right."""
    return np.where(trusted[:, None], labels[:, None] == np.arange(len(matrix)), matrix.T[labels])


def posterior(log_prior: Scores, likelihoods: Scores) -> Scores:
    with np.errstate(divide="ignore"):
        return scipy.special.softmax(log_prior + np.log(likelihoods), axis=-1)


def class_boosts(targets: Scores, power: float) -> Float[np.ndarray, " classes"]:
    """How many times an epoch each class's tiles are drawn, such that it keeps its length."""
    shares = targets.mean(0) + 1e-9
    boosts = np.minimum((shares.max() / shares) ** power, MOST_BOOST)
    return boosts / (boosts @ shares)


def draw_tiles(
    weights: Float[np.ndarray, " tiles"], rng: np.random.Generator
) -> Int[np.ndarray, " tiles"]:
    """Each tile its weight's number of times, rounded up or down, in a random order."""
    order = rng.permutation(len(weights))
    ends = np.cumsum(weights[order] / weights.mean())
    drawn = np.searchsorted(ends[:-1], np.arange(len(weights)) + rng.random())
    return rng.permutation(order[drawn])


@dataclasses.dataclass(frozen=True)
class Rectify(Method):
    noise_robust = True
    sizes_itself = True

    teacher_share: float = 0.5  # Of the opinion of a tile. The rest is the audit's.
    teacher_window: float = 0.1  # The teacher averages about this share of the steps so far.
    rebalance: float = 0.5  # 0 draws the classes as they come, and 1 equally often.

    def __post_init__(self) -> None:
        require_shares(self, "teacher_share", "teacher_window", "rebalance")

    def defaults(self, config: ConfigDict) -> dict[str, Any]:
        if config.model.weights == "":
            return {}
        is_gentle = config.train.mode == "finetune" and not names_a_vit(config.model.name)
        return {"model.name": "densenet121", **({"train.learning_rate": 3e-4} if is_gentle else {})}

    def phases(self, task: Task) -> list[Phase]:
        phase = Phase(
            "train",
            task.epochs,
            {"student": task.new_classifier(), "teacher": copy_of_student(task)},
            functools.partial(self.loss, task),
            classifiers=["teacher"],
            before_epoch=functools.partial(self.plan_epoch, task),
            after_step=functools.partial(
                averaged_teacher, tiles=len(task.labels), window=self.teacher_window
            ),
            temperature=self.temperature,
        )
        return [phase]

    def loss(self, task: Task, models: Mapping[str, Model], step: Step) -> Outcome:
        batch = step.batches["train"]
        mean = functools.partial(global_mean, weights=batch.mask)
        images = task.strong(step.tile_keys(batch), batch.image)
        outputs, student = models["student"].train(images, batch.mask)
        # Rare classes are drawn more often. Shifting both sides by as much keeps that out of the
        # model's probabilities.
        targets, boosts = step.tables["targets"][batch.index], step.tables["boosts"]
        boosted = targets * boosts / (targets * boosts).sum(-1, keepdims=True)
        losses = soft_cross_entropy(outputs.logits + jnp.log(boosts), boosted)
        metrics = {
            "accuracy": mean(outputs.logits.argmax(-1) == batch.label),
            "relabelled_share": mean(targets.argmax(-1) != batch.label),
        }
        return Outcome(mean(losses), {"student": student}, metrics)

    def plan_epoch(self, task: Task, start: EpochStart) -> EpochPlan:
        if start.epoch == 0:
            audit = task.audit()
            tables = _first_opinion(audit) | {"is_held_out": np.array(audit.rate is not None)}
            log_prior = tables["first_opinion"]
        else:
            logits = start.score("teacher", "logits")
            tables = dict(start.tables)
            if not tables["is_held_out"]:
                tables |= _audit_by_teacher(task, logits, float(tables["noise_rate"]))
            # Alone, the teacher would drift to the labels, which it has seen through its targets.
            share = self.teacher_share
            log_prior = share * logits + (1 - share) * tables["first_opinion"]
        targets = posterior(
            log_prior, label_likelihoods(tables["matrix"], task.labels, task.trusted)
        )
        boosts = class_boosts(targets, self.rebalance)
        tables |= {"targets": targets.astype(np.float32), "boosts": boosts.astype(np.float32)}
        return EpochPlan({"train": draw_tiles(targets @ boosts, start.rng)}, tables)

    def temperature(self, logits: Scores, tiles: Tiles, tables: Tables) -> float:
        likelihoods = label_likelihoods(tables["matrix"], tiles.labels, tiles.trusted)
        return fit_temperature(logits, likelihoods)


def _first_opinion(audit: Assessment) -> dict[str, np.ndarray]:
    """The audit as tables. Of a tile that it could not judge, it can only believe the label."""
    is_judged = audit.checked[:, None] & (audit.rate is not None)
    believed = np.eye(len(audit.model.matrix))[audit.labels] + 1e-6
    tables = {
        "first_opinion": np.log(np.where(is_judged, audit.probabilities, believed)),
        "matrix": audit.model.matrix,
        "noise_rate": audit.rate or 0,
    }
    return {name: np.asarray(table, np.float32) for name, table in tables.items()}


def _audit_by_teacher(task: Task, logits: Scores, highest_rate: float) -> dict[str, np.ndarray]:
    """For features too weak to audit on. Memorising lowers the rate, so the highest one stays."""
    given = np.where(task.trusted, task.before_review, task.labels)
    audit = assess(logits, given, verified=np.where(task.trusted, task.labels, UNVERIFIED))
    return _first_opinion(audit) if (audit.rate or 0) > highest_rate else {}
