"""The backbones by name, and as JSON."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxpath.errors import unknown_name
from jaxpath.models.base import Backbone
from jaxpath.models.densenet import DenseNet
from jaxpath.models.resnet import ResNet
from jaxpath.models.vit import ViT


class Architecture(NamedTuple):
    module: Backbone
    imagenet: str | None
    """The Hugging Face name of the default ImageNet checkpoint."""


BACKBONES = {
    "densenet121": Architecture(DenseNet((6, 12, 24, 16)), "timm/densenet121.tv_in1k"),
    "densenet161": Architecture(DenseNet((6, 12, 36, 24), growth=48), "timm/densenet161.tv_in1k"),
    "densenet169": Architecture(DenseNet((6, 12, 32, 32)), "timm/densenet169.tv_in1k"),
    "resnet8_slim": Architecture(ResNet((1, 1, 1), width=32), None),
    "resnet10_slim": Architecture(ResNet((1, 1, 1, 1), width=32), None),
    "resnet18": Architecture(ResNet((2, 2, 2, 2)), "timm/resnet18.a1_in1k"),
    "resnet34": Architecture(ResNet((3, 4, 6, 3)), "timm/resnet34.a1_in1k"),
    "resnet50": Architecture(ResNet((3, 4, 6, 3), bottleneck=True), "timm/resnet50.a1_in1k"),
    "tiny": Architecture(ResNet((1, 1), width=16), None),
    "vit_nano": Architecture(ViT(64, 3, 2), None),
    "vit_micro": Architecture(ViT(96, 4, 3), None),
    "vit_tiny": Architecture(ViT(192, 12, 3), "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"),
    "vit_small": Architecture(ViT(384, 12, 6), "timm/vit_small_patch16_224.augreg_in21k_ft_in1k"),
    "vit_base": Architecture(ViT(768, 12, 12), "timm/vit_base_patch16_224.augreg2_in21k_ft_in1k"),
    "vit_large": Architecture(ViT(1024, 24, 16), "timm/vit_large_patch16_224.augreg_in21k_ft_in1k"),
    "vit_huge": Architecture(ViT(1280, 32, 16), "timm/vit_huge_patch14_224.mae"),
    "vit_giant": Architecture(ViT(1536, 40, 24), None),
}
FAMILIES = {"densenet": DenseNet, "resnet": ResNet, "vit": ViT}


def architecture(name: str) -> Architecture:
    if name not in BACKBONES:
        raise unknown_name("backbone", name, BACKBONES)
    return BACKBONES[name]


def build_backbone(name: str, dtype: DTypeLike = jnp.float32) -> Backbone:
    """A new module; made inside another module, it becomes that module's child."""
    template = architecture(name).module
    return template.copy(dtype=dtype)


def describe(backbone: Backbone) -> dict[str, Any]:
    """What it computes, and not how, as JSON values."""
    (family,) = (name for name, kind in FAMILIES.items() if isinstance(backbone, kind))
    description: dict[str, Any] = {"family": family}
    for field in dataclasses.fields(backbone):
        if field.name not in ("dtype", "remat", "name", "parent"):
            value = getattr(backbone, field.name)
            description[field.name] = list(value) if isinstance(value, tuple) else value
    return description


def from_description(description: dict[str, Any]) -> Backbone:
    fields: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in description.items()
    }
    return FAMILIES[fields.pop("family")](**fields)
