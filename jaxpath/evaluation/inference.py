"""Running trained classifiers over tiles, in batches of one shape."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from jaxpath.augment.views import to_unit_range
from jaxpath.data.batches import image_chunks
from jaxpath.data.tiles import Tiles
from jaxpath.devices import Devices, one_behind
from jaxpath.methods.protocol import Model
from jaxpath.models.base import Variables
from jaxpath.models.classifier import Classifier
from jaxpath.progress import Advance, unreported


class Inference:
    """The mean logits or features of one or more sets of a classifier's variables.

    A bare backbone has features only.
    """

    def __init__(
        self,
        module: nn.Module,
        members: Sequence[Variables],
        devices: Devices,
        output: Literal["logits", "features"] = "logits",
    ) -> None:
        self._devices = devices
        self._members = devices.replicate(list(members))
        self._forward = _compiled(module, output, devices)
        backbone = module.backbone if isinstance(module, Classifier) else module
        self._width = module.num_classes if output == "logits" else backbone.features
        self.batch_size = devices.inference_batch_size

    def on_tiles(
        self, tiles: Tiles, advance: Advance = unreported
    ) -> Float[np.ndarray, "tiles width"]:
        return self.on_chunks(image_chunks(tiles, self.batch_size), advance)

    def on_chunks(
        self,
        chunks: Iterable[UInt8[np.ndarray, "chunk side side channels"]],
        advance: Advance = unreported,
    ) -> Float[np.ndarray, "tiles width"]:
        """The results for a stream of chunks, each of at most `batch_size` tiles."""
        results = [np.empty((0, self._width), np.float32)]
        for outputs, real_rows in one_behind(map(self._dispatch, chunks)):
            results.append(self._devices.unshard(outputs)[:real_rows])
            advance(real_rows)
        return np.concatenate(results)

    def _dispatch(
        self, images: UInt8[np.ndarray, "chunk side side channels"]
    ) -> tuple[jax.Array, int]:
        padded = np.pad(images, [(0, self.batch_size - len(images)), (0, 0), (0, 0), (0, 0)])
        return self._forward(self._members, self._devices.shard(padded), None), len(images)


@functools.lru_cache(maxsize=8)
def _compiled(module: nn.Module, output: str, devices: Devices) -> Callable[..., jax.Array]:
    def forward(
        members: Sequence[Variables], images: UInt8[Array, "batch side side channels"], _: None
    ) -> Float[Array, "batch width"]:
        outputs = [Model(module, member).infer(to_unit_range(images)) for member in members]
        if isinstance(module, Classifier):
            outputs = [getattr(each, output) for each in outputs]
        return jnp.stack(outputs).mean(0)

    return devices.compile(forward)
