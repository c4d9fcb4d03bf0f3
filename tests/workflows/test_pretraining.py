"""Pretraining as a user meets it: unlabelled tiles, probes, and one run as another's weights."""

import json
import shutil

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier

import jaxpath
from jaxpath import UserError
from jaxpath.devices import Devices
from jaxpath.models.heads import neighbour_logits
from jaxpath.training.state import TrainState
from jaxpath.workflows.assemble import build_trainer
from jaxpath.workflows.run_folder import reopen_data


@pytest.fixture(scope="module")
def data(toy_folder, tmp_path_factory):
    return toy_folder(tmp_path_factory.mktemp("data") / "tiles", 150)


@pytest.fixture(scope="module")
def settings(toy_settings_for):
    return toy_settings_for("mixmae") | {"data.label_share": 0.5, "train.learning_rate": 0.2}


@pytest.fixture(scope="module")
def pretrained(data, settings, tmp_path_factory):
    return jaxpath.train(data=data, workdir=tmp_path_factory.mktemp("run"), overrides=settings)


@pytest.fixture
def train_on(pretrained, data, toy_settings, tmp_path):
    """Trains `standard` from the pretrained run."""

    def train(overrides, name="run"):
        donor = {"model.name": "vit_toy", "model.weights": pretrained.folder}
        overrides = toy_settings | donor | {"method.name": "standard"} | overrides
        return jaxpath.train(data=data, workdir=tmp_path / name, overrides=overrides)

    return train


def test_one_call_pretrains_trains_and_evaluates(pretrained, report_writer):
    lines = (pretrained.folder / "history.jsonl").read_text().splitlines()
    history = pd.DataFrame(map(json.loads, lines))
    assert history["phase"].tolist() == ["pretrain"] * 2 + ["train"] * 3
    assert history[["knn_accuracy", "embedding_spread"]][:2].gt(0.5).all(axis=None)
    data = reopen_data(pretrained.folder, pretrained.record)
    report_writer(pretrained, data, pretrained.metrics, None, pretrained.folder)
    assert (pretrained.folder / "figures/reconstructions.png").stat().st_size > 10_000
    assert pretrained.metrics["test"]["accuracy"] > 0.9
    assert jaxpath.evaluate(pretrained.folder) == pretrained.metrics


@pytest.mark.parametrize(
    ("mode", "head"), [("probe", "linear"), ("probe", "mlp"), ("knn", "linear")]
)
def test_probes_leave_the_pretrained_encoder_as_it_is(pretrained, train_on, data, mode, head):
    run = train_on({"train.mode": mode, "model.head": head, "train.epochs": 5})
    expected = pretrained.pretrained.networks["encoder"]
    jax.tree.map(np.testing.assert_array_equal, run.backbone_variables(), expected)
    assert run.metrics["test"]["accuracy"] > 0.9 and not run.metrics["leaks"]
    predicted = jaxpath.load(run.folder).predict(data / "red")["prediction"]
    assert (predicted == "red").mean() > 0.9


def test_cljr_starts_from_a_pretrained_run_at_another_size(pretrained, toy_tiles):
    overrides = {"model": {"name": "vit_toy", "weights": pretrained.folder}, "data.image_size": 12}
    config = jaxpath.configure(None, overrides | {"method": {"name": "cljr", "contrastive": False}})
    trainer = build_trainer(config, 3, toy_tiles(6), toy_tiles(0), Devices())
    student = trainer.enter(TrainState.empty(), 0).variables["student"]["params"]["backbone"]
    encoder = pretrained.pretrained.networks["encoder"]["params"]
    jax.tree.map(np.testing.assert_array_equal, student["block_0"], encoder["block_0"])
    assert len(student["positions"]) == 36


def test_test_tiles_that_the_first_weights_have_seen_are_leaks(train_on):
    run = train_on({"train.mode": "knn", "data.split.seed": 1})
    assert "model.weights" in run.metrics["leaks"][0]["message"]
    leak_free = run.metrics["test_leak_free"]["n"]
    assert 0 < leak_free < run.metrics["test"]["n"] / 2
    heir = train_on(
        {"train.mode": "knn", "data.split.seed": 1, "model.weights": run.folder}, "heir"
    )
    shutil.rmtree(run.folder)
    assert jaxpath.evaluate(heir.folder)["test_leak_free"]["n"] == leak_free


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.name": "tiny"}, "Set model.name to 'vit_toy'"),
        ({"model.patch_size": 4}, "patch_size"),
        ({"method.name": "cljr", "train.mode": "knn"}, "trains nothing"),
        ({"pretrain.epochs": 3}, "does not pretrain"),
        ({"method.name": "mae", "train": {"epochs": 0, "mode": "knn"}}, "makes no classifier"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(
    train_on, tmp_path, overrides, message
):
    with pytest.raises(UserError, match=message):
        train_on(overrides)
    assert not (tmp_path / "run").exists()


def test_an_unfinished_classifier_is_refused_as_weights(train_on):
    donor = train_on({"train.mode": "knn"}).folder
    (donor / "metrics.json").unlink()
    with pytest.raises(UserError, match="is unfinished"):
        train_on({"model.weights": donor}, "heir")


def test_tiles_without_any_label_can_be_pretrained_on(data, settings, tmp_path):
    flat = shutil.copytree(data / "red", tmp_path / "flat")
    arguments = {
        "data": flat,
        "workdir": tmp_path / "run",
        "overrides": settings | {"train.epochs": 0},
    }
    run = jaxpath.train(**arguments)
    assert run.pretrained.epoch == 2 and "test" not in run.metrics
    assert jaxpath.train(**arguments).metrics == run.metrics
    for use in (lambda: run.predict(flat), lambda: jaxpath.evaluate(run)):
        with pytest.raises(UserError, match="no classifier"):
            use()


def test_each_layer_learns_a_share_as_fast_as_the_next(settings, toy_tiles):
    config = jaxpath.configure(None, settings | {"train.weight_decay": 0, "train.layer_decay": 0.5})
    trainer = build_trainer(config, 3, toy_tiles(6), toy_tiles(0), Devices())
    state = trainer.enter(trainer.enter(TrainState.empty(), 0), 1)
    params = state.variables["classifier"]["params"]
    updates, _ = (
        trainer.phases[1]
        .optimizers["classifier"]
        .update(
            jax.tree.map(np.ones_like, params), state.opt_states["classifier"], params, epoch=3.0
        )
    )
    steps = {name: jax.tree.leaves(tree)[0].mean() for name, tree in updates["backbone"].items()}
    shares = {name: step / updates["output"]["bias"][0] for name, step in steps.items()}
    embeddings = dict.fromkeys(["patch_embedding", "positions", "prefix"], 0.25)
    assert shares == pytest.approx({**embeddings, "block_0": 0.5, "final_norm": 1}, rel=1e-5)


def test_neighbours_vote_as_in_scikit_learn():
    rng = np.random.default_rng(0)
    voters, queries = rng.normal(3, 1, (2, 60, 5))
    labels = rng.integers(3, size=60)
    reference = KNeighborsClassifier(20, metric="cosine", weights=lambda d: np.exp(-d / 0.07))
    expected = reference.fit(voters - voters.mean(0), labels).predict_proba(
        queries - voters.mean(0)
    )
    np.testing.assert_allclose(
        np.exp(neighbour_logits(queries, voters, labels, 3)), expected, atol=1e-4
    )
