import numpy as np
import pytest

import jaxpath
from jaxpath.data.tiles import Tiles
from jaxpath.devices import Devices
from jaxpath.evaluation.inference import Inference
from jaxpath.methods import rectify
from jaxpath.workflows import sizing
from jaxpath.workflows.assemble import build_trainer


def test_the_targets_follow_bayes_rule_and_keep_a_trusted_label():
    matrix, prior = np.array([[0.7, 0.3], [0.1, 0.9]]), np.array([[0.8, 0.2]] * 2)
    likelihoods = rectify.label_likelihoods(matrix, np.array([1, 1]), np.array([False, True]))
    expected = [[0.24 / 0.42, 0.18 / 0.42], [0, 1]]
    np.testing.assert_allclose(rectify.posterior(np.log(prior), likelihoods), expected)


@pytest.mark.parametrize("seed", range(3))
def test_rare_classes_are_drawn_more_often_in_an_epoch_of_the_same_length(seed):
    rng, classes = np.random.default_rng(seed), np.repeat([0, 1], [900, 100])
    targets = np.eye(2)[classes]
    weights = targets @ rectify.class_boosts(targets, 0.5)
    draws = np.bincount(rectify.draw_tiles(weights, rng), minlength=1000)
    assert draws.sum() == 1000 and np.abs(draws - weights).max() < 1
    assert draws[900:].sum() == pytest.approx(250, abs=15)
    assert sorted(rectify.draw_tiles(np.ones(50), rng)) == list(range(50))


@pytest.mark.parametrize("audit_fails", [False, True])
def test_it_unlearns_noise_that_outnumbers_a_rare_class(
    toy_settings_for, toy_tiles, toy_audit, tmp_path, audit_fails
):
    """Cross-entropy could be at most 70% sure of any tile here."""
    many = toy_tiles(1200)
    kept = (many.labels == 0) | (np.arange(1200) < 240)
    classes, rng = many.labels[kept], np.random.default_rng(0)
    labels = (classes + (rng.random(len(classes)) < 0.3) * rng.integers(1, 3, len(classes))) % 3
    tiles = Tiles.from_arrays(many.store[kept], labels)
    audited = Tiles.from_arrays(rng.permutation(tiles.store), labels) if audit_fails else tiles
    config = jaxpath.configure(None, toy_settings_for("rectify") | {"train.epochs": 6})
    trainer = build_trainer(config, 3, tiles, tiles, Devices(), audit=toy_audit(audited))
    checkpoint = trainer.fit(tmp_path)
    tables = checkpoint.state.tables
    assert tables["is_held_out"] != audit_fails
    assert (tables["targets"].argmax(1) == classes).mean() > 0.97
    members = list(checkpoint.snapshots["last"].networks.values())
    logits = Inference(trainer.phases[0].networks["teacher"].module, members, Devices())
    probs = np.exp(logits.on_tiles(toy_tiles(90, 1)))
    assert (probs[np.arange(90), np.arange(90) % 3] / probs.sum(1)).mean() > 0.85


@pytest.mark.parametrize(
    ("tiles", "size", "capacity", "epochs", "batch_size"),
    [
        (3, 64, sizing.CPU, 20, 8),
        (7200, 96, sizing.CPU, 4, 32),
        (262_144, 96, sizing.CPU, 2, 32),
        (90_000, 224, sizing.ACCELERATOR, 11, 128),
    ],
)
def test_sizes_follow_the_data_and_the_device(tiles, size, capacity, epochs, batch_size):
    chosen = sizing.choose_sizes(tiles, size, capacity)
    assert chosen == {"train.epochs": epochs, "train.batch_size": batch_size}
