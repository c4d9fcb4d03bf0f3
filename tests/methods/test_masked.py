"""What MixMAE, MAE and BEiT see, and what they are asked."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn.metrics import pairwise_distances_argmin

from jaxpath import UserError, configure
from jaxpath.augment.masking import block_mask
from jaxpath.batch_axis import on_one_device
from jaxpath.data.batches import gather_batch
from jaxpath.devices import Devices
from jaxpath.methods.beit import MASK_DRAW, fit_codebook, nearest_codes
from jaxpath.methods.masked import count_hidden
from jaxpath.methods.protocol import Model, Step
from jaxpath.models.vit import ViT, patchify
from jaxpath.training.state import TrainState
from jaxpath.workflows.assemble import build_trainer


@pytest.fixture
def first_step(toy_settings_for, toy_tiles):
    """Gives a method's pretraining phase, its first models, and a step of six plain tiles."""

    def make(name, settings=None):
        overrides = toy_settings_for(name) | {"pretrain.augment": ()} | (settings or {})
        trainer = build_trainer(
            configure(None, overrides), 3, toy_tiles(6), toy_tiles(0), Devices()
        )
        phase, state = trainer.phases[0], trainer.enter(TrainState.empty(), 0)
        models = {
            name: Model(net.module, state.variables[name]) for name, net in phase.networks.items()
        }
        batch = gather_batch(trainer.pretraining.tiles, np.arange(6), range(6))
        return phase, models, Step({"train": batch}, {}, jnp.zeros(()), jax.random.key(0))

    return make


@pytest.mark.parametrize(("name", "normalise"), [("mixmae", True), ("mae", False)])
def test_the_loss_is_the_error_that_the_figure_shows_on_hidden_patches(first_step, name, normalise):
    phase, models, step = first_step(name, {"method.normalise_patches": normalise})
    both = jax.jit(on_one_device(lambda *args: (phase.illustrate(*args), phase.loss(*args).loss)))
    rows, loss = both(models, step)
    assert list(rows) == ["Tile", *["Mixed"] * (name == "mixmae"), "Masked", "Reconstructed"]
    vit = models["encoder"].module
    seen, masked, rebuilt = (
        np.asarray(patchify(vit.normalise(each), 2)) for each in list(rows.values())[-3:]
    )
    hidden = np.abs(masked).max(-1) < 1e-5
    assert (hidden.sum(1) == 12).all() and len(np.unique(hidden, axis=0)) > 1
    np.testing.assert_allclose(rebuilt[~hidden], seen[~hidden], atol=1e-5)
    variance = seen.var(-1, ddof=1) + 1e-6 if normalise else 1
    errors = ((rebuilt - seen) ** 2).mean(-1) / variance
    assert loss == pytest.approx(errors[hidden].mean(), rel=1e-4)
    if name == "mixmae":
        assert np.abs(rows["Mixed"] - rows["Tile"]).max((1, 2, 3)).min() > 1e-3


def test_hidden_pixels_do_not_reach_the_model(first_step):
    phase, models, step = first_step("mae", {"method.normalise_patches": False})
    illustrate = jax.jit(on_one_device(phase.illustrate))
    rows, batch = illustrate(models, step), step.batches["train"]
    hidden = np.abs(rows["Masked"] - rows["Tile"]) > 1e-5
    changed = batch._replace(image=np.where(hidden, 255 - batch.image, batch.image))
    again = illustrate(models, step._replace(batches={"train": changed}))
    assert hidden.mean() > 0.7
    np.testing.assert_array_equal(again["Reconstructed"], rows["Reconstructed"])


@pytest.mark.parametrize(
    ("size", "ratio", "hidden"), [(224, 0.7, 138), (224, 0.75, 147), (160, 0.9, 90)]
)
def test_the_kept_patches_are_rounded_down(size, ratio, hidden):
    assert count_hidden(ViT(8, 1, 1, image_size=size), ratio) == hidden


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method.mask_ratio": 0.99}, "leaves nothing to see.*4 x 4 patches"),
        ({"method.mask_ratio": 70}, "leaves nothing to see"),
        ({"method.mask_ratio": 0}, "leaves nothing to predict"),
        ({"model.patch_size": 3}, "patch"),
        ({"model.name": "resnet18"}, "must be a ViT"),
    ],
)
def test_impossible_masks_are_explained(first_step, settings, message):
    with pytest.raises(UserError, match=message):
        first_step("mixmae", settings)


def test_beits_loss_is_the_cross_entropy_of_the_hidden_patches_codes(first_step):
    phase, models, step = first_step("beit")
    batch, codebook = step.batches["train"], np.random.default_rng(0).random((32, 12), np.float32)

    def loss_and_every_logit():
        hidden = jax.vmap(lambda key: block_mask(key, 4, 7))(step.tile_keys(batch, MASK_DRAW))
        tokens = models["encoder"].call("embed", batch.image / 255)
        latent = models["encoder"].call("encode", models["head"].call("hide", tokens, hidden))
        loss = phase.loss(models, step._replace(tables={"codebook": codebook})).loss
        return loss, hidden, models["head"].call("__call__", latent[:, 1:])

    loss, hidden, logits = jax.device_get(jax.jit(on_one_device(loss_and_every_logit))())
    codes = pairwise_distances_argmin(patchify(batch.image / 255, 2)[hidden], codebook)
    log_probs = log_softmax(logits[hidden], axis=-1)
    assert loss == pytest.approx(-log_probs[np.arange(len(codes)), codes].mean(), rel=1e-5)


def test_the_tokenizer_finds_clusters_and_names_the_nearest():
    rng = np.random.default_rng(0)
    patches = (10 * np.eye(4)[rng.integers(4, size=400)] + rng.normal(size=(400, 4))).astype("f4")
    codebook = fit_codebook(patches, 16, rng)
    codes = nearest_codes(patches, codebook)
    np.testing.assert_array_equal(codes, pairwise_distances_argmin(patches, codebook))
    assert ((patches - codebook[codes]) ** 2).mean() < 1


def test_the_tokenizer_copes_with_blank_tiles():
    codebook = fit_codebook(np.ones((50, 4), np.float32), 16, np.random.default_rng(0))
    np.testing.assert_array_equal(codebook, np.ones((16, 4)))
