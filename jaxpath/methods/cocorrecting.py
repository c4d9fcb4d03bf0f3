"""Co-Correcting (Liu et al. 2021): two networks correct the labels, the typical tiles' first."""

import dataclasses
import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import scipy.spatial
from jaxtyping import Array, Float, Int

from jaxpath.batch_axis import global_mean, global_sum
from jaxpath.errors import require, require_non_negative, require_shares
from jaxpath.losses.classification import cross_entropy, entropy, kl_divergence
from jaxpath.methods.peers import (
    OTHER,
    PEERS,
    Logits,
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
    Rows,
    Step,
    Task,
    shuffled_pass,
)

FIRST_LOGIT = 10.0
LEVELS, COMPONENTS, NEAR_QUANTILE, MOST_REFERENCES = 3, 128, 0.6, 1024
# The authors' rate for the labels by noise rate, for a batch of 128 and a stage of 130 epochs.
NOISE_RATES, LABEL_RATES = (0, 0.05, 0.1, 0.2, 0.3, 0.4), (50, 75, 100, 150, 175, 200)


def curriculum(features: Float[np.ndarray, "tiles width"], seed: int) -> Int[np.ndarray, " tiles"]:
    """The level of each of one label's tiles: 0 where they lie densest, up to `LEVELS - 1`."""
    from sklearn.cluster import KMeans

    centred = features - features.mean(0)
    # Distances to a sample keep the cost linear.
    sample = np.random.default_rng(seed).permutation(len(features))[:MOST_REFERENCES]
    points = centred @ np.linalg.svd(centred[sample], full_matrices=False).Vh[:COMPONENTS].T
    distances = scipy.spatial.distance.cdist(points, points[sample])
    density = (distances < np.quantile(distances[sample], NEAR_QUANTILE)).sum(1, keepdims=True)
    levels = min(LEVELS, len(np.unique(density)))
    kmeans = KMeans(levels, n_init=3, random_state=seed).fit(density)
    return (-kmeans.cluster_centers_[:, 0]).argsort().argsort()[kmeans.labels_]


@dataclasses.dataclass(frozen=True)
class CoCorrecting(Method):
    noise_robust = needs_noise_rate = True

    warmup_share: float = 70 / 320
    correction_share: float = 130 / 320
    ramp_share: float = 0.2
    label_weight: float = 0.4
    entropy_weight: float = 0.1

    def __post_init__(self) -> None:
        require_shares(self, "warmup_share", "correction_share", "ramp_share")
        require_non_negative(self, "label_weight", "entropy_weight")
        fits = self.warmup_share + self.correction_share <= 1
        require(fits, "method.correction_share", self.correction_share, "within the run's rest")

    def phases(self, task: Task) -> list[Phase]:
        warmup = max(round(self.warmup_share * task.epochs), 1)
        correction = min(max(round(self.correction_share * task.epochs), 1), task.epochs - warmup)
        lengths = {
            "warmup": warmup,
            "correct": correction,
            "settle": task.epochs - warmup - correction,
        }
        peers = new_peers(task)
        return [
            Phase(
                stage,
                epochs,
                peers,
                functools.partial(self.loss, task, stage),
                PEERS,
                functools.partial(self.plan_epoch, task, stage, epochs),
            )
            for stage, epochs in lengths.items()
            if epochs
        ]

    def plan_epoch(self, task: Task, stage: str, epochs: int, start: EpochStart) -> EpochPlan:
        classes, tables = task.classifier.num_classes, dict[str, np.ndarray]()
        if stage == "warmup" and start.epoch == 0:
            tables["noise_rate"] = np.array(task.noise_rate(), np.float32)
            tables["label_logits"] = FIRST_LOGIT * np.eye(classes, dtype=np.float32)[task.labels]
        if stage == "correct" and start.epoch == 0:
            features = np.hstack([start.score(name, "features") for name in PEERS])
            tables["levels"] = np.zeros(start.num_tiles, np.int32)
            for label in np.unique(task.labels):
                members, seed = task.labels == label, int(start.rng.integers(2**31))
                tables["levels"][members] = curriculum(features[members], seed)
            # A shorter stage takes longer steps, up to the longest that still converge.
            rate = np.interp(start.tables["noise_rate"], NOISE_RATES, LABEL_RATES) / 128
            tables["label_rate"] = np.array(min(rate * 130 / epochs, 2 * classes), np.float32)
        if stage == "correct":
            tables["open_level"] = np.array(LEVELS * (start.epoch + 0.5) // epochs, np.int32)
        return shuffled_pass(start)._replace(tables=tables)

    def tile_losses(
        self, stage: str, logits: Logits, label_logits: Logits, labels: Int[Array, "batch"]
    ) -> Float[Array, "batch"]:
        classes = logits.shape[-1]
        if stage == "warmup":
            return cross_entropy(logits, labels)
        divergence = kl_divergence(logits, label_logits) / classes
        if stage == "settle":
            return divergence
        # The softmax is taken twice, as in the authors' code. Taken once, it would pin the labels.
        compatibility = cross_entropy(jax.nn.softmax(label_logits), labels)
        regularisers = self.label_weight * compatibility
        return divergence + regularisers + self.entropy_weight * entropy(logits) / classes

    def loss(self, task: Task, stage: str, models: Mapping[str, Model], step: Step) -> Outcome:
        batch, forget = step.batches["train"], forget_share(step, self.ramp_share * task.epochs)
        logits, moved = train_peers(task, models, step)
        label_logits = step.tables["label_logits"][batch.index]

        def losses_at(label_logits: Logits) -> dict[str, Float[Array, "batch"]]:
            return {n: self.tile_losses(stage, logits[n], label_logits, batch.label) for n in PEERS}

        agreed = batch.mask & (logits["first"].argmax(-1) == logits["second"].argmax(-1))
        agreed = jnp.where(global_sum(agreed) * (1 - forget) < 1, batch.mask, agreed)
        losses = losses_at(label_logits)
        kept = {
            name: smallest_losses(losses[OTHER[name]], agreed, forget)
            | (batch.trusted & batch.mask)
            for name in PEERS
        }
        total = jnp.stack([global_mean(losses[name], kept[name]) for name in PEERS]).sum()

        rows = {}
        if stage == "correct":
            slope = jax.grad(lambda at: jnp.stack([*losses_at(at).values()]).sum())(label_logits)
            is_open = step.tables["levels"][batch.index] <= step.tables["open_level"]
            corrected = label_logits - step.tables["label_rate"] * slope
            rows["label_logits"] = Rows(
                batch.index, corrected, batch.mask & is_open & ~batch.trusted
            )
        metrics = {
            "accuracy": global_mean(logits["first"].argmax(-1) == batch.label, batch.mask),
            "flagged_share": global_mean(~kept["first"], batch.mask),
            "relabelled_share": global_mean(label_logits.argmax(-1) != batch.label, batch.mask),
        }
        return Outcome(total, moved, metrics, rows)
