"""The protocol, through a method of two networks, two phases, two streams and a scoring pass."""

import dataclasses
import json
import struct

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax
from tensorboardX.proto.event_pb2 import Event

from jaxpath import UserError, configure
from jaxpath.batch_axis import global_mean, global_sum
from jaxpath.devices import Devices
from jaxpath.losses.classification import cross_entropy
from jaxpath.methods import METHODS
from jaxpath.methods.protocol import EpochPlan, Method, Outcome, Phase, Rows
from jaxpath.training.state import TrainState
from jaxpath.workflows.assemble import build_trainer

TILES, WRONG = 150, 30


@dataclasses.dataclass(frozen=True)
class Apprentice(Method):
    """Two networks learn every label. Then one starts afresh, on tiles that the other trusts."""

    def phases(self, task):
        def loss(models, step):
            total, moved = 0, {}
            for name, batch in step.batches.items():
                images = task.weak(step.tile_keys(batch), batch.image)
                outputs, moved[name] = models[name].train(images, batch.mask)
                total += global_mean(cross_entropy(outputs.logits, batch.label), batch.mask)
            batch = step.batches["apprentice"]
            visits = Rows(batch.index, step.tables["visits"][batch.index] + 1, batch.mask)
            idle = {name: global_sum(each.mask) == 0 for name, each in step.batches.items()}
            return Outcome(total, moved, rows={"visits": visits}, idle=idle)

        def everything(start):
            streams = {name: start.rng.permutation(start.num_tiles) for name in first}
            return EpochPlan(streams, {} if start.epoch else {"visits": np.zeros(TILES, np.int32)})

        def trusted_only(start):
            tables = {}
            if start.epoch == 0:
                probs = softmax(start.score("master", "logits"), axis=-1)
                tables["trusted"] = probs.argmax(-1) == task.labels
                tables["features"] = start.score("master", "features")
            trusted = np.flatnonzero({**start.tables, **tables}["trusted"])
            streams = {"apprentice": start.rng.permutation(trusted), "master": np.arange(0)}
            return EpochPlan(streams, tables)

        first = {"master": task.new_classifier(), "apprentice": task.new_classifier()}
        second = {**first, "apprentice": task.new_classifier(first_epoch=task.epochs)}
        return [
            Phase("both", task.epochs, first, loss, list(first), everything),
            Phase("afresh", task.epochs, second, loss, ["apprentice"], trusted_only),
        ]


@pytest.fixture(scope="module")
def trainer(toy_settings, toy_tiles):
    tiles = toy_tiles(TILES)
    tiles.labels[:WRONG] = (tiles.labels[:WRONG] + 1) % 3
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(METHODS, "apprentice", Apprentice)
        overrides = {"method.name": "apprentice", "train.epochs": 2, "train.learning_rate": 0.03}
        config = configure(None, toy_settings | overrides)
        return build_trainer(config, 3, tiles, toy_tiles(30, 1), Devices())


@pytest.fixture(scope="module")
def finished(trainer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, trainer.fit(folder)


def test_the_scoring_pass_chooses_the_next_phases_tiles(finished):
    _, checkpoint = finished
    tables = checkpoint.state.tables
    np.testing.assert_array_equal(tables["trusted"], np.arange(TILES) >= WRONG)
    assert tables["features"].shape == (TILES, 32)
    # Padding repeats tile 0, and must leave its row alone.
    np.testing.assert_array_equal(tables["visits"], 2 + 2 * tables["trusted"])
    assert checkpoint.state.step == 2 * 10 + 2 * 8
    assert checkpoint.history[-1]["val_accuracy"] == 1


def test_networks_carry_on_or_start_afresh(trainer, finished):
    def kernel(variables):
        return variables["params"]["output"]["kernel"]

    start = trainer.enter(TrainState.empty(), 0)
    assert (kernel(start.variables["master"]) != kernel(start.variables["apprentice"])).all()
    trained = finished[1].state
    entered = trainer.enter(trained, 1)
    for field in ("variables", "opt_states"):
        masters = (getattr(state, field)["master"] for state in (trained, entered))
        jax.tree.map(np.testing.assert_array_equal, *masters)
    assert np.abs(kernel(entered.variables["apprentice"])).max() < 0.05
    assert not any(leaf.any() for leaf in jax.tree.leaves(entered.opt_states["apprentice"]))


def test_a_network_whose_stream_is_empty_stays_as_it_is(trainer, finished):
    before = finished[1].state
    after, _ = trainer.runner(1).run(before, epoch=3)
    assert after.step > before.step
    jax.tree.map(
        np.testing.assert_array_equal, before.variables["master"], after.variables["master"]
    )


def test_it_resumes_bit_for_bit(trainer, finished, interrupted_fit, assert_same_run, tmp_path):
    resumed = interrupted_fit(trainer, tmp_path / "run")
    assert_same_run(resumed, finished[1])
    lines = (tmp_path / "run/history.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == resumed.history
    assert [line["phase"] for line in resumed.history] == ["both", "both", "afresh", "afresh"]


def test_short_epochs_are_saved_only_where_a_phase_ends(trainer, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxpath.training.loop.SECONDS_BETWEEN_SAVES", np.inf)
    trainer.fit(tmp_path)
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["2", "4"]


def test_validation_chooses_the_latest_best_epoch(trainer, tmp_path, monkeypatch):
    scores = iter([0.7, 0.9, 0.9, 0.8])
    monkeypatch.setattr(type(trainer), "_validate", lambda *_: {"val_accuracy": next(scores)})
    snapshots = trainer.fit(tmp_path).snapshots
    assert (snapshots["validation"].epoch, snapshots["last"].epoch) == (3, 4)


def test_tensorboard_events_repeat_the_history(finished):
    folder, checkpoint = finished
    (path,) = folder.glob("events.out.tfevents*")
    data, losses = path.read_bytes(), {}
    while data:  # A record is its length, a checksum, the event and another checksum.
        (length,) = struct.unpack("<Q", data[:8])
        event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
        for value in event.summary.value:
            if value.tag == "loss":
                losses[event.step] = value.simple_value
    assert losses == pytest.approx({line["epoch"]: line["loss"] for line in checkpoint.history})


def test_a_loss_that_is_not_finite_stops_the_run_unsaved(trainer, tmp_path):
    broken = dataclasses.replace(trainer.phases[0], loss=lambda *_: Outcome(jnp.nan, {}))
    with pytest.raises(UserError, match="loss at step 1 of epoch 1"):
        dataclasses.replace(trainer, phases=[broken]).fit(tmp_path)
    assert not list((tmp_path / "checkpoints").iterdir())


def test_a_last_step_that_wrecks_the_model_is_not_saved(trainer, tmp_path):
    def wreck(models, step):
        return {"master": jax.tree.map(lambda leaf: leaf * jnp.nan, models["master"])}

    phase = dataclasses.replace(
        trainer.phases[0], loss=lambda *_: Outcome(0.0, {}), after_step=wreck
    )
    with pytest.raises(UserError, match="model after epoch 1"):
        dataclasses.replace(trainer, phases=[phase]).fit(tmp_path)
    assert not list((tmp_path / "checkpoints").iterdir())
