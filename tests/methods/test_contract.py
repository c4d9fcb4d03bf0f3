"""What every method in `METHODS` must do."""

import dataclasses

import jax
import numpy as np
import pytest
from numpy.linalg import norm

from jaxpath import configure
from jaxpath.data.tiles import Tiles
from jaxpath.devices import Devices
from jaxpath.evaluation.inference import Inference
from jaxpath.methods import METHODS
from jaxpath.training.checkpoints import read_snapshots
from jaxpath.training.state import TrainState
from jaxpath.workflows.assemble import build_trainer

MARKS = {"rectify": (), "cljr": (), "mixmae": pytest.mark.slow, "svcmc": pytest.mark.slow}
EVERY_METHOD = [
    pytest.param(name, marks=MARKS.get(name, pytest.mark.exhaustive)) for name in METHODS
]


@pytest.fixture(scope="module", params=EVERY_METHOD)
def trainer_on(request, toy_settings_for, toy_tiles, toy_audit):
    """Makes the method's trainer for some tiles, on one device."""

    def make(tiles, **settings):
        config = configure(None, toy_settings_for(request.param) | settings)
        device = Devices(tuple(jax.devices()[:1]))
        return build_trainer(config, 3, tiles, toy_tiles(41, 1), device, audit=toy_audit(tiles))

    return make


@pytest.fixture(scope="module")
def trainer(trainer_on, toy_tiles):
    """The tiles do not fill the last batch."""
    return trainer_on(toy_tiles(190))


@pytest.fixture(scope="module")
def finished(trainer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, trainer.fit(folder)


def test_it_learns_a_toy_task_and_stays_finite(finished):
    _, checkpoint = finished
    assert checkpoint.history[-1]["val_accuracy"] > 0.9
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(checkpoint.state))


@pytest.mark.exhaustive
def test_it_keeps_a_rare_class_of_clean_labels(trainer_on, toy_tiles, tmp_path, monkeypatch):
    """The audit finds no noise, so any noisy part is empty. A warm-up has time to learn it."""
    monkeypatch.setattr("jaxpath.training.loop.SECONDS_BETWEEN_SAVES", np.inf)
    many = toy_tiles(480)
    kept = np.flatnonzero((many.labels == 0) | (np.arange(480) < 45))
    tiles = Tiles.from_arrays(many.store[kept], many.labels[kept])
    trainer = trainer_on(tiles, **{"train.assumed_noise_rate": None, "train.epochs": 20})
    if trainer.phases[0].encoder:
        pytest.skip("its training on labels is `standard`'s")
    assert trainer.fit(tmp_path).history[-1]["val_accuracy"] > 0.9


def test_pretraining_lowers_its_loss_and_hands_over_its_encoder(trainer, finished):
    if not (encoder := trainer.phases[0].encoder):
        assert "pretrained" not in finished[1].snapshots
        return
    pretrained = finished[1].snapshots["pretrained"]
    first, *_, last = finished[1].history[: pretrained.epoch]
    assert last["loss"] < first["loss"]
    entered = trainer.enter(TrainState.empty().replace(variables=pretrained.networks), 1)
    backbone = {name: tree["backbone"] for name, tree in entered.variables["classifier"].items()}
    jax.tree.map(np.testing.assert_array_equal, backbone, pretrained.networks[encoder])
    untrained = trainer.enter(TrainState.empty(), 0).variables[encoder]
    assert worst_relative_error(untrained["params"], backbone["params"]) > 1e-3


def test_it_resumes_bit_for_bit(trainer, finished, interrupted_fit, assert_same_run, tmp_path):
    assert_same_run(interrupted_fit(trainer, tmp_path / "run"), finished[1])


def test_it_reloads_to_the_same_predictions(trainer, finished):
    folder, checkpoint = finished
    members = list(read_snapshots(folder / "checkpoints")["last"].networks.values())
    phase = trainer.phases[-1]
    module = phase.networks[phase.classifiers[0]].module
    reloaded = Inference(module, members, Devices()).on_tiles(trainer.val_tiles)
    images = trainer.val_tiles.store / 255
    live = [checkpoint.state.variables[name] for name in phase.classifiers]
    expected = np.mean([module.apply(each, images, train=False).logits for each in live], axis=0)
    expected /= checkpoint.history[-1].get("temperature", 1)
    np.testing.assert_allclose(reloaded, expected, atol=1e-4)


def worst_relative_error(first, second):
    errors = jax.tree.map(lambda a, b: norm(1.0 * a - b) / (norm(a) + 1e-3), first, second)
    return max(jax.tree.leaves(errors))


def test_a_step_on_two_devices_equals_the_step_on_one(trainer_on, toy_tiles):
    """Fifteen tiles are one step, in which the second device has a row of padding."""
    one = trainer_on(toy_tiles(15))
    two = dataclasses.replace(one, devices=Devices())
    assert two.devices.count == 2
    states, epoch = dict.fromkeys(range(5), TrainState.empty()), 0
    for position, phase in enumerate(one.phases):
        on_one, on_two, errors = one.runner(position), two.runner(position), []
        for seed in states:
            before = dataclasses.replace(one, seed=seed).enter(states[seed], position)
            states[seed], figures = on_one.run(before, epoch)
            state_on_two, figures_on_two = on_two.run(before, epoch)
            assert states[seed].step == before.step + 1
            errors.append(worst_relative_error(states[seed], state_on_two))
            del figures["images_per_second"], figures_on_two["images_per_second"]
            assert figures == pytest.approx(figures_on_two, rel=1e-5, abs=1e-5)
        # Now and then rounding tips a ReLU's input across 0, which changes one unit's gradient.
        assert np.median(errors) < 2e-5 and max(errors) < 2e-2
        epoch += phase.epochs


@pytest.mark.exhaustive
def test_it_learns_in_bfloat16_and_keeps_float32_state(trainer_on, toy_tiles, tmp_path):
    trainer = trainer_on(toy_tiles(190), **{"train.precision": "bfloat16"})
    checkpoint = dataclasses.replace(trainer, devices=Devices()).fit(tmp_path)
    assert checkpoint.history[-1]["val_accuracy"] > 0.9
    assert {leaf.dtype for leaf in jax.tree.leaves(checkpoint.state.variables)} == {np.dtype("f4")}
