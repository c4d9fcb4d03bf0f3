"""Grad-CAM (Selvaraju et al. 2017): where in a tile the evidence for its predicted class lies.

It is taken at a convolutional net's last map, and in a ViT at the first norm of the last block.
After that block, the patches of a ViT that pools its class token no longer matter.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from jaxpath.augment.views import to_unit_range
from jaxpath.methods.protocol import Model
from jaxpath.models.base import Variables
from jaxpath.models.classifier import Classifier
from jaxpath.models.vit import ViT

BATCH_SIZE = 32


class Explanation(NamedTuple):
    """Each map's highest value is 1, unless nothing speaks for the class."""

    features: Float[np.ndarray, "tiles width"]
    maps: Float[np.ndarray, "tiles grid grid"]


def explain(
    classifier: Classifier, variables: Variables, images: UInt8[np.ndarray, "tiles side side _"]
) -> Explanation:
    variables = jax.device_put(variables)
    padded = np.pad(images, [(0, -len(images) % BATCH_SIZE), (0, 0), (0, 0), (0, 0)])
    batches = padded.reshape(-1, BATCH_SIZE, *images.shape[1:])
    results = [_grad_cam(classifier, variables, batch) for batch in batches]
    return Explanation(
        *(np.concatenate(part)[: len(images)] for part in zip(*results, strict=True))
    )


@functools.partial(jax.jit, static_argnums=0)
def _grad_cam(
    classifier: Classifier, variables: Variables, images: UInt8[Array, "batch side side _"]
) -> tuple[Float[Array, "batch width"], Float[Array, "batch grid grid"]]:
    backbone = classifier.backbone
    is_vit = isinstance(backbone, ViT)

    def evidence(nudge: Float[Array, "batch channels"]) -> tuple[Float[Array, ""], Any]:
        """The gradient by one nudge for all of a channel's positions is the sum of theirs."""
        maps = []

        def tap(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            output = call(*args, **kwargs)
            if is_vit and context.module.path[1:] == (f"block_{backbone.blocks - 1}", "norm1"):
                patches = output[:, backbone.prefix_tokens :]
                maps.append(patches.reshape(len(images), backbone.grid, backbone.grid, -1))
                return output.at[:, backbone.prefix_tokens :].add(nudge[:, None])
            if context.method_name == "feature_map":
                maps.append(output)
                return output + nudge[:, None, None]
            return output

        with nn.intercept_methods(tap):
            features, logits = Model(classifier, variables).infer(to_unit_range(images))
        return logits.max(-1).sum(), (features, maps[0])

    zeros = jnp.zeros((len(images), backbone.width if is_vit else backbone.features))
    weights, (features, activations) = jax.grad(evidence, has_aux=True)(zeros)
    maps = nn.relu(jnp.einsum("bhwc,bc->bhw", activations, weights, precision="highest"))
    return features, maps / jnp.maximum(maps.max((1, 2), keepdims=True), 1e-30)
