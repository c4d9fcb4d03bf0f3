"""Exports against timm, and Grad-CAM against PyTorch on the same weights."""

import json

import jax
import numpy as np
import pytest

import jaxpath
from jaxpath.data.preprocessing import Preprocessing
from jaxpath.evaluation.saliency import explain
from jaxpath.models.backbones import BACKBONES
from jaxpath.models.classifier import Classifier
from jaxpath.models.vit import ViT
from jaxpath.models.weights import initial_variables
from jaxpath.workflows.predictor import Predictor

IMAGES = np.random.default_rng(0).integers(256, size=(4, 64, 64, 3), dtype=np.uint8)
VIT = ViT(32, 2, 2, image_size=64, mean=(0.5, 0.4, 0.3))


def model_of(name, backbone=None, networks=1, **head):
    """Every variable is disturbed, so that none can be mistaken for another."""
    backbone, rng = backbone or BACKBONES[name].module, np.random.default_rng(0)
    classifier, key = Classifier(backbone, 3, **head), jax.random.key(0)
    start = jax.device_get(classifier.with_new_head(initial_variables(backbone, "", key), key))

    def disturbed(leaf):
        spread = 0.05 if leaf.ndim < 3 else 0.1 * leaf.std()
        return (leaf + spread * rng.uniform(-1, 1, leaf.shape)).astype(leaf.dtype)

    members = {f"net{n}": jax.tree.map(disturbed, start) for n in range(networks)}
    return Predictor(name, ("a", "b", "c"), classifier, members, Preprocessing(64), 64, 0.5)


def probabilities(model):
    return model.predict(IMAGES).filter(like="p_").to_numpy()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "backbone", "probe"),
    [
        ("densenet121", None, False),
        ("resnet18", None, True),
        ("vit_tiny", VIT, False),
        (
            "vit_nano",
            VIT.copy(pool="token", registers=2, layer_scale=True, mlp="swiglu", mlp_width=43),
            False,
        ),
    ],
)
def test_timm_gives_the_same_probabilities_and_grad_cam(name, backbone, probe, tmp_path):
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    from PIL import Image

    model = model_of(name, backbone, probe=probe)
    jaxpath.export(model, tmp_path)
    theirs = timm.create_model(f"local-dir:{tmp_path}", pretrained=True).eval()
    assert theirs.pretrained_cfg["label_names"] == ["a", "b", "c"]
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=theirs))
    inputs, maps = torch.stack([transform(Image.fromarray(image)) for image in IMAGES]), []
    if backbone:
        theirs.blocks[-1].norm1.register_forward_hook(lambda *call: maps.append(call[2]))
    features = theirs.forward_features(inputs)
    logits, (activations,) = theirs.forward_head(features), maps or [features]
    expected = logits.softmax(1).detach().numpy()
    errors = [
        np.abs(probabilities(each) - expected).max() for each in (model, jaxpath.load(tmp_path))
    ]
    assert expected.max() < 0.999 and max(errors) < 1e-4

    (gradients,) = torch.autograd.grad(logits.max(1).values.sum(), activations)
    if backbone:
        activations, gradients = (
            each[:, backbone.prefix_tokens :].mT.unflatten(2, (4, 4))
            for each in (activations, gradients)
        )
    cam = (gradients.mean((2, 3), keepdim=True) * activations).sum(1).relu().detach().numpy()
    cam /= cam.max((1, 2), keepdims=True) + 1e-30
    error = np.abs(explain(model.classifier, model.networks["net0"], IMAGES).maps - cam).max()
    print(f"{name}: probabilities {max(errors):.1e}, Grad-CAM {error:.1e}")
    assert cam.std() > 0.05 and error < 1e-3


def test_what_timm_lacks_still_reloads_here(tmp_path):
    model = model_of("tiny", BACKBONES["tiny"].module.copy(sobel="polar"), 2, head="mlp")
    reloaded = jaxpath.load(jaxpath.export(model, tmp_path))
    np.testing.assert_array_equal(probabilities(reloaded), probabilities(model))
    assert (reloaded.tile_microns, reloaded.digest()) == (32, model.digest())
    assert json.loads((tmp_path / "config.json").read_text())["architecture"] == "jaxpath_tiny"
    assert list(jaxpath.load(jaxpath.export(model, tmp_path, "net1")).networks) == ["net1"]


def test_an_export_replaces_only_an_export_and_knows_its_own_weights(tmp_path):
    (tmp_path / "model.safetensors").write_text("another model")
    with pytest.raises(jaxpath.UserError, match="--out"):
        jaxpath.export(model_of("tiny"), tmp_path)
    folder = jaxpath.export(model_of("tiny"), tmp_path / "export")
    (folder / "model.safetensors").write_text("cut short")
    with pytest.raises(jaxpath.UserError, match="Copy it again"):
        jaxpath.load(folder)
