import functools

import jax
import numpy as np
import pytest

from benchmarks.step_costs import step_costs
from jaxpath import configure
from jaxpath.data.batches import epoch_batches
from jaxpath.devices import Devices
from jaxpath.training.state import TrainState
from jaxpath.training.step import Clock, train_step
from jaxpath.workflows.assemble import build_trainer


def one_step(settings, tiles, count):
    devices = Devices(tuple(jax.devices()[:count]))
    trainer = build_trainer(configure(None, settings), 3, tiles, tiles, devices)
    before = trainer.enter(TrainState.empty(), 0)
    state, figures = trainer.runner(0).run(before, 0)
    assert state.step == 1
    return jax.tree.map(np.subtract, state.variables, before.variables), figures["loss"]


def assert_same_step(first, second):
    assert first[1] == pytest.approx(second[1], rel=1e-5)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), first[0], second[0])
    assert max(np.abs(leaf).max() for leaf in jax.tree.leaves(first[0])) > 1e-3


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_without_batch_statistics_parts_change_nothing(
    toy_settings_for, toy_tiles, backend, monkeypatch
):
    """Thirteen tiles make parts of five, four and four. An accelerator runs them in a loop."""
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    settings = toy_settings_for("mae") | {"pretrain.learning_rate": 1}
    whole = one_step(settings, toy_tiles(13), 1)
    assert_same_step(whole, one_step(settings | {"pretrain.accumulation": 3}, toy_tiles(13), 1))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_parts_need_less_memory(toy_settings_for, toy_tiles, backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    tiles, devices = toy_tiles(512), Devices(tuple(jax.devices()[:1]))
    settings = toy_settings_for("mae") | {"pretrain.batch_size": 512}
    trainer = build_trainer(configure(None, settings), 3, tiles, tiles, devices)
    batch = epoch_batches(tiles, {"train": np.arange(512)}, 512, range(512))[0]
    inputs = trainer.enter(TrainState.empty(), 0), batch, Clock(np.uint32(0), np.float32(0))

    def scratch_bytes(parts):
        step = devices.compile(functools.partial(train_step, trainer.phases[0], parts))
        return step.lower(*inputs).compile().memory_analysis().temp_size_in_bytes

    assert scratch_bytes(4) < 0.35 * scratch_bytes(1)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["standard", "mae"])
def test_remat_keeps_fewer_activations_and_changes_nothing(toy_settings_for, toy_tiles, method):
    settings = toy_settings_for(method) | {"train.learning_rate": 1, "pretrain.learning_rate": 1}
    settings |= {"model.name": "tiny" if method == "standard" else "vit_nano"}
    kept = []
    for remat in (False, True):
        config, tiles = configure(None, settings | {"model.remat": remat}), toy_tiles(16)
        kept.append(step_costs(build_trainer(config, 3, tiles, tiles, Devices()), 0).activations)
    assert kept[1] < 0.9 * kept[0]
    steps = (one_step(settings | {"model.remat": each}, toy_tiles(13), 1) for each in (False, True))
    assert_same_step(*steps)


@pytest.mark.slow
def test_parts_hold_the_same_tiles_on_any_number_of_devices(toy_settings_for, toy_tiles):
    settings = toy_settings_for("mixmae") | {"pretrain": {"accumulation": 2, "learning_rate": 1}}
    assert_same_step(*(one_step(settings, toy_tiles(13), count) for count in (1, 2)))
