"""Each compared method's distinctive step against a slow version, on linear networks."""

import dataclasses
import functools
import types

import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy.special import softmax

from jaxpath.batch_axis import on_one_device
from jaxpath.data.batches import Batch
from jaxpath.methods import cocorrecting, dividemix, hsa_nrl
from jaxpath.methods.coteaching import CoTeaching
from jaxpath.methods.elr import ELR
from jaxpath.methods.joint_optim import JointOptimisation
from jaxpath.methods.protocol import EpochStart, Model, Step, Task
from jaxpath.models.classifier import Outputs

RNG = np.random.default_rng(0)
TILES, REAL, EPOCHS = 20, 10, 10
LABELS = RNG.integers(3, size=TILES)
INDEX = RNG.permutation(TILES)[:12]
BATCH = Batch(
    RNG.normal(size=(12, 5)), LABELS[INDEX], INDEX, np.arange(12) < REAL, np.zeros(12, bool)
)
FIRST = RNG.normal(size=(5, 3))
KERNELS = {"first": FIRST, "second": FIRST + 0.5 * RNG.normal(size=(5, 3))}
PROBS = {name: softmax(BATCH.image[:REAL] @ kernel, 1) for name, kernel in KERNELS.items()}
GIVEN = np.eye(3)[BATCH.label[:REAL]]
TASK = Task(
    LABELS,
    np.full(TILES, -1),
    None,
    EPOCHS,
    types.SimpleNamespace(num_classes=3),
    None,
    None,
    lambda keys, images: images,
    None,
    None,
    None,
    assumed_noise_rate=0.3,
)


class Linear(nn.Module):
    def __call__(self, inputs, mask=None, *, train):
        return Outputs(inputs, inputs @ self.get_variable("params", "kernel"))


MODELS = {name: Model(Linear(), {"params": {"kernel": each}}) for name, each in KERNELS.items()}
MODELS |= dict.fromkeys(("classifier", "student"), MODELS["first"])


def outcome_of(loss, tables, epoch=5.5, batches=None):
    step = Step(batches or {"train": BATCH}, tables, epoch, jax.random.key(0))
    return jax.jit(on_one_device(loss))(MODELS, step)


def epoch_start(epoch, tables, scores=None):
    rng = np.random.default_rng(0)
    return EpochStart(epoch, TILES, tables, rng, lambda name, _: scores[name], None)


def cross_entropy(targets, probs):
    return -(targets * np.log(probs)).sum(-1)


def exchanged(losses, among, keep):
    """The sum of each network's mean loss on the `keep` tiles that its peer finds easiest."""
    total = 0
    for name, peer in (("first", "second"), ("second", "first")):
        total += np.mean(losses[name][sorted(among, key=losses[peer].__getitem__)[:keep]])
    return total


@pytest.mark.parametrize(("epoch", "keep"), [(0.5, 10), (1.5, 8), (5.5, 7)])
def test_coteaching_exchanges_a_falling_share_of_small_losses(epoch, keep):
    outcome = outcome_of(functools.partial(CoTeaching().loss, TASK), {"noise_rate": 0.3}, epoch)
    losses = {name: cross_entropy(GIVEN, probs) for name, probs in PROBS.items()}
    assert outcome.loss == pytest.approx(exchanged(losses, range(REAL), keep), rel=1e-5)


def test_elr_pulls_towards_the_running_prediction():
    history, probs = 0.5 * RNG.dirichlet(np.ones(3), TILES), PROBS["first"].clip(1e-4, 1 - 1e-4)
    outcome = outcome_of(functools.partial(ELR(strength=3).loss, TASK), {"history": history})
    moved = 0.7 * history[INDEX[:REAL]] + 0.3 * probs / probs.sum(1, keepdims=True)
    losses = cross_entropy(GIVEN, PROBS["first"]) + 3 * np.log(1 - (moved * probs).sum(1))
    assert outcome.loss == pytest.approx(losses.mean(), rel=1e-4)
    np.testing.assert_allclose(outcome.rows["history"].values[:REAL], moved, atol=1e-6)


def test_joint_optimisation_relabels_by_the_mean_of_its_records():
    method, probs = JointOptimisation(), PROBS["first"]
    tables = method.plan_epoch(TASK, 0, epoch_start(0, {})).tables
    outcome = outcome_of(functools.partial(method.loss, TASK, relabelling=True), tables)
    prior = np.bincount(LABELS) / TILES
    expected = cross_entropy(GIVEN, probs).mean() + 0.5 * cross_entropy(probs, probs).mean()
    assert outcome.loss == pytest.approx(expected + prior @ np.log(prior / probs.mean(0)), rel=1e-5)
    records = np.asarray(outcome.rows["records"].values[:REAL])
    np.testing.assert_allclose(records.mean(1), (3 * GIVEN + probs) / 4, atol=1e-6)

    tables["records"] = RNG.dirichlet(np.ones(3), (TILES, 4)) / 2 + tables["records"] / 2
    assert not method.plan_epoch(TASK, 0, epoch_start(3, tables)).tables
    targets = method.plan_epoch(TASK, 0, epoch_start(4, tables)).tables["targets"]
    np.testing.assert_allclose(targets, tables["records"].mean(1))


def test_cocorrecting_moves_open_labels_down_the_gradient_of_both_losses():
    label_logits = 2 * np.eye(3)[LABELS] + RNG.normal(size=(TILES, 3))
    levels = np.arange(TILES) % 3
    tables = {"noise_rate": 0.3, "label_logits": label_logits, "label_rate": 2.0}
    loss = functools.partial(cocorrecting.CoCorrecting().loss, TASK, "correct")
    outcome = outcome_of(loss, tables | {"levels": levels, "open_level": 1})

    def losses(logits):
        soft = softmax(logits, 1)
        return {
            name: (p * np.log(p / soft)).sum(1) / 3
            + 0.4 * cross_entropy(GIVEN, softmax(soft, 1))
            + 0.1 * cross_entropy(p, p) / 3
            for name, p in PROBS.items()
        }

    before = label_logits[INDEX[:REAL]]
    agreed = np.flatnonzero(PROBS["first"].argmax(1) == PROBS["second"].argmax(1))
    assert 2 < len(agreed) < REAL
    expected = exchanged(losses(before), agreed, int(0.7 * len(agreed) + 1e-6))
    assert outcome.loss == pytest.approx(expected, rel=1e-5)
    slopes = [
        (sum(losses(before + nudge).values()) - sum(losses(before - nudge).values())) / 2e-5
        for nudge in 1e-5 * np.eye(3)
    ]
    rows = outcome.rows["label_logits"]
    np.testing.assert_allclose(rows.values[:REAL], before - 2 * np.transpose(slopes), atol=1e-5)
    np.testing.assert_array_equal(rows.mask, BATCH.mask & (levels[INDEX] <= 1))


def test_cocorrectings_curriculum_opens_the_densest_tiles_first():
    radii = np.repeat([0.1, 1, 10], [60, 25, 15])
    levels = cocorrecting.curriculum(RNG.normal(size=(100, 8)) * radii[:, None], 0)
    assert (levels[:60] == 0).all() and (levels[85:] == 2).all()
    assert cocorrecting.curriculum(np.ones((1, 8)), 0).tolist() == [0]


def test_dividemix_gives_each_network_its_peers_division():
    doubted = {"first": np.arange(TILES) < 4, "second": np.arange(TILES) >= 15}
    scores = {name: 4 * np.eye(3)[(LABELS + each) % 3] for name, each in doubted.items()}
    streams = dividemix.DivideMix().divide(TASK, epoch_start(0, {}, scores)).streams
    assert sorted(streams["first labelled"]) == list(range(15))
    assert set(streams["first unlabelled"]) == set(range(15, 20))
    assert sorted(streams["second labelled"]) == list(range(4, 20))

    sure = dict.fromkeys(doubted, 4 * np.eye(3)[LABELS])
    assert not len(
        dividemix.DivideMix().divide(TASK, epoch_start(0, {}, sure)).streams["first unlabelled"]
    )


@pytest.mark.parametrize("unlabelled", [7, 0])
def test_dividemix_refines_guesses_and_mixes(unlabelled, monkeypatch):
    other = BATCH._replace(image=RNG.normal(size=(12, 5)), mask=np.arange(12) < unlabelled)
    mask = np.stack([BATCH.mask, BATCH.mask, other.mask, other.mask])
    real, partners = np.flatnonzero(mask), np.zeros(48, int)
    partners[real] = np.roll(real, 3)
    monkeypatch.setattr(dividemix, "draw_partners", lambda *_: partners.reshape(4, 12))
    monkeypatch.setattr(jax.random, "beta", lambda *_: 0.3)
    clean, prior = RNG.random(TILES), np.array([0.5, 0.3, 0.2])
    outcome = outcome_of(
        functools.partial(dividemix.DivideMix(unlabelled_weight=25).peer_loss, TASK, "first"),
        {"first_clean": clean, "prior": prior, "flagged_share": 0.0},
        batches={"first labelled": BATCH, "first unlabelled": other},
    )

    weights, unseen = clean[INDEX[:REAL], None], other.image[:unlabelled]
    refined = weights * GIVEN + (1 - weights) * PROBS["first"]
    guessed = np.mean([softmax(unseen @ kernel, 1) for kernel in KERNELS.values()], 0)
    targets = np.vstack([refined, refined, guessed, guessed]) ** 2
    targets /= targets.sum(1, keepdims=True)
    images = np.vstack([BATCH.image[:REAL]] * 2 + [unseen] * 2)
    images, targets = (0.7 * each + 0.3 * np.roll(each, 3, 0) for each in (images, targets))
    probs = softmax(images @ FIRST, 1)
    expected = cross_entropy(targets, probs)[: 2 * REAL].mean()
    expected += 25 * np.square(probs - targets)[2 * REAL :].mean() if unlabelled else 0
    assert outcome.loss == pytest.approx(expected + prior @ np.log(prior / probs.mean(0)), rel=1e-5)


def test_dividemix_mixes_each_real_row_with_another():
    mask = RNG.random((4, 6)) < 0.6
    keys = jax.random.split(jax.random.key(0), (4, 6))
    partners = np.asarray(jax.jit(on_one_device(dividemix.draw_partners))(keys, mask))[mask]
    assert sorted(partners) == list(np.flatnonzero(mask))
    assert (partners != np.flatnonzero(mask)).all()


def test_hsa_nrl_tells_wrong_labels_from_hard_ones_by_their_course():
    shapes = np.stack([np.full(8, 0.95), np.linspace(0.1, 0.8, 8), np.full(8, 0.1)])
    kinds = np.repeat([0, 1, 2], [70, 15, 15])
    courses, examples = shapes[kinds] + RNG.normal(0, 0.03, (2, 100, 8))
    np.testing.assert_array_equal(hsa_nrl.find_suspects(courses, 0.2), kinds > 0)
    assert not hsa_nrl.find_suspects(courses, 0).any()
    np.testing.assert_array_equal(
        hsa_nrl.judge_courses(examples, kinds == 2, courses, 0), kinds == 2
    )


def test_hsa_nrl_drops_the_suspects_whose_correction_contradicts_their_course():
    suspect, noisy, changed = (
        np.isin(np.arange(TILES), each) for each in (range(4), [0, 1], [0, 2, 9])
    )
    scores = {"corrector": np.eye(3)[(LABELS + changed) % 3]}
    start = epoch_start(0, {"suspect": suspect, "noisy": noisy}, scores)
    plan = hsa_nrl.HSANRL().plan_last(TASK, start)
    assert sorted(plan.streams["train"]) == [0, *range(3, TILES)]
    assert np.flatnonzero(plan.tables["labels"] != LABELS).tolist() == [0, 2]

    loss = functools.partial(hsa_nrl.HSANRL().loss, TASK, 3)
    belief = (GIVEN * PROBS["first"]).sum(1)
    expected = np.mean(-np.square(1 - belief) * np.log(belief))
    assert outcome_of(loss, {"labels": LABELS}, 35.5).loss == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("assumed", "audited", "used"), [(0, 0.2, 0), (None, 0.2, 0.2), (None, None, 0)]
)
def test_a_set_noise_rate_comes_before_the_audits(assumed, audited, used):
    task = dataclasses.replace(
        TASK, assumed_noise_rate=assumed, audit=lambda: types.SimpleNamespace(rate=audited)
    )
    assert task.noise_rate() == used
