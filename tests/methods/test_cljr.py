"""CLJR's whole objective against Eq. 2-14 in NumPy, on networks simple enough to follow by hand."""

import dataclasses
import itertools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

from jaxpath import configure
from jaxpath.batch_axis import on_one_device
from jaxpath.data.batches import Batch
from jaxpath.devices import Devices
from jaxpath.methods.cljr import CLJR, separation_threshold
from jaxpath.methods.protocol import EpochStart, Model, Step, Task
from jaxpath.models.classifier import Outputs
from jaxpath.training.epoch import Feed
from jaxpath.training.state import TrainState
from jaxpath.workflows.assemble import build_trainer

RNG = np.random.default_rng(0)
STUDENT, TEACHER = RNG.normal(size=(2, 5, 3))
PROJECTOR, PREDICTOR = RNG.normal(size=(2, 5, 5))
HISTORY = RNG.dirichlet(np.ones(3), 20)
BATCH = Batch(
    RNG.normal(size=(12, 5)),
    RNG.integers(3, size=12),
    RNG.permutation(20)[:12],
    np.arange(12) < 10,
    np.zeros(12, bool),
)
EPOCHS, EPOCH = 8, 5.7  # Within the sixth epoch.


class Linear(nn.Module):
    def __call__(self, inputs, mask=None, *, train):
        return Outputs(inputs, inputs @ self.get_variable("params", "kernel"))


class LinearHead(nn.Module):
    def __call__(self, features, mask, *, train):
        return features @ PROJECTOR @ PREDICTOR, features @ PROJECTOR


def add_noise(scale):
    return lambda keys, images: (
        images + scale * jax.vmap(lambda k: jax.random.normal(k, (5,)))(keys)
    )


TASK = Task(
    *[None] * 3, EPOCHS, None, None, None, add_noise(0.1), add_noise(1.0), jnp.float32, None
)
STEP = Step({"train": BATCH}, {"history": jnp.asarray(HISTORY)}, EPOCH, jax.random.key(0))
MODELS = {
    "student": Model(Linear(), {"params": {"kernel": STUDENT}}),
    "teacher": Model(Linear(), {"params": {"kernel": TEACHER}}),
    "simsiam": Model(LinearHead(), {}),
}


def by_the_paper(method, warming_up):
    """The loss, the new histories and the flags, one real tile at a time."""
    augments = [TASK.weak, TASK.weak, TASK.strong, TASK.strong]
    views = [np.array(a(STEP.tile_keys(BATCH, v), BATCH.image)) for v, a in enumerate(augments)]
    losses, histories, flags = [], [], []
    for i in range(10):
        x1, x2, x3, x4 = (view[i] for view in views)
        q, teacher, label = softmax(x1 @ STUDENT), softmax(x2 @ TEACHER), BATCH.label[i]
        supervised = -math.log(q[label])
        contrastive = 0
        for a, b in [(x3, x4), (x4, x3)]:
            h, z = a @ PROJECTOR @ PREDICTOR, b @ PROJECTOR
            contrastive -= method.contrastive * h @ z / np.linalg.norm(h) / np.linalg.norm(z) / 2
        histories.append(0.1 * q + 0.9 * HISTORY[BATCH.index[i]])
        history = -method.history * sum(histories[-1] * np.log(q))
        flags.append(sum(q * np.log(q / teacher)) >= 0.5 * EPOCHS / 6)
        negative = -sum(math.log(q[c]) / 2 for c in range(3) if c != label)
        separation = -sum(teacher * np.log(q)) + (negative if flags[-1] else supervised)
        stage1 = contrastive + 0.1 * supervised
        stage2 = supervised + 2 * (history + method.separation * separation + 0.1 * contrastive)
        losses.append(stage1 if warming_up else stage2)
    return np.mean(losses), histories, flags


@pytest.mark.parametrize("warming_up", [True, False])
@pytest.mark.parametrize("switches", list(itertools.product([True, False], repeat=3)))
def test_the_objective_follows_the_equations(switches, warming_up):
    method = CLJR(*switches)
    outcome = on_one_device(method.loss)(TASK, MODELS, STEP, warming_up=warming_up)
    loss, histories, flags = by_the_paper(method, warming_up)
    assert outcome.loss == pytest.approx(loss, rel=1e-5)
    assert 0 < np.mean(flags) < 1, "the batch must take both branches of Eq. 12"
    if method.separation and not warming_up:
        assert outcome.metrics["flagged_share"] == pytest.approx(np.mean(flags))
    if method.history and not warming_up:
        np.testing.assert_allclose(outcome.rows["history"].values[:10], histories, atol=1e-6)
    else:
        assert not outcome.rows


def test_the_threshold_falls_to_its_setting():
    thresholds = [separation_threshold(0.5, epoch + 0.5, 4) for epoch in range(4)]
    assert thresholds == pytest.approx([2, 1, 2 / 3, 0.5])


def test_the_teacher_keeps_most_of_itself():
    teacher = CLJR().update_teacher(MODELS, STEP)["teacher"]
    expected = 0.99 * TEACHER + 0.01 * STUDENT
    np.testing.assert_allclose(teacher.variables["params"]["kernel"], expected, atol=1e-6)


def test_history_starts_once_from_the_students_predictions():
    logits = np.log(HISTORY)
    start = EpochStart(0, 20, {}, np.random.default_rng(0), lambda *_: logits, None)
    np.testing.assert_allclose(CLJR().start_history(start).tables["history"], HISTORY)
    assert not CLJR().start_history(dataclasses.replace(start, epoch=1)).tables


@pytest.mark.parametrize(("epochs", "lengths"), [(1, [0, 1]), (2, [1, 1]), (100, [50, 50])])
def test_one_override_shortens_both_stages(toy_tiles, epochs, lengths):
    config = configure("pcam_clean", {"train.epochs": epochs})
    trainer = build_trainer(config, 3, toy_tiles(6), toy_tiles(0), Devices())
    assert [phase.epochs for phase in trainer.phases] == lengths


def test_flagged_tiles_are_trained_away_from_their_labels(toy_tiles, toy_settings):
    """With a threshold of 0 every tile takes the negative branch, which outweighs its label."""
    modules = {"contrastive": False, "history": False}
    overrides = {"method": {"name": "cljr", "threshold": 0, "lambda2": 5, **modules}}
    overrides["train"] = {"epochs": 1, "learning_rate": 0.01}
    config = configure(configure(None, toy_settings), overrides)
    trainer = build_trainer(config, 3, toy_tiles(300), toy_tiles(0), Devices())
    state = trainer.enter(trainer.enter(TrainState.empty(), 0), 1)
    assert set(state.variables) == {"student", "teacher"}
    _, figures = trainer.runner(1).run(state, 0)
    assert figures["flagged_share"] == 1 and figures["accuracy"] < 0.2

    reviewed = dataclasses.replace(toy_tiles(300), before_review=np.repeat([0, -1], [60, 240]))
    _, figures = dataclasses.replace(trainer, training=Feed(reviewed, 16)).runner(1).run(state, 0)
    assert figures["flagged_share"] == pytest.approx(0.8)
