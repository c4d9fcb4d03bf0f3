"""A model on changed tiles: the eight flips and turns, other stains, and blur."""

import functools
from collections.abc import Callable

import jax
import numpy as np
import scipy.ndimage

from jaxpath.augment.stain import restain
from jaxpath.data.tiles import Tiles
from jaxpath.evaluation.inference import Inference, Pixels, Results
from jaxpath.progress import Advance

VIEWS = 8
# The factors on haematoxylin and eosin.
STAIN_SHIFTS = {
    "paler": (0.7, 0.7),
    "darker": (1.3, 1.3),
    "bluer": (1.3, 0.7),
    "pinker": (0.7, 1.3),
}
BLURS = (1, 2)  # Sigma, in pixels of the model's input.


def mean_over_views(inference: Inference, tiles: Tiles, advance: Advance) -> Results:
    changes = (functools.partial(_view, number) for number in range(VIEWS))
    return sum(inference.on_tiles(tiles, advance, change) for change in changes) / VIEWS  # type: ignore[return-value]


def shifts(channels: int) -> dict[str, Callable[[Pixels], Pixels]]:
    """By name. Grey tiles have one stain."""
    stains = {
        name: functools.partial(_restained, np.array([*factors, 1])[:channels])
        for name, factors in STAIN_SHIFTS.items()
        if channels == 3 or len(set(factors)) == 1
    }
    blurs = {f"blur {sigma} px": functools.partial(_blurred, sigma) for sigma in BLURS}
    return {"unchanged": lambda images: images, **stains, **blurs}


def _view(number: int, images: Pixels) -> Pixels:
    return np.rot90(images if number < 4 else images[:, ::-1], number, axes=(1, 2))


def _restained(factors: np.ndarray, images: Pixels) -> Pixels:
    shifted = jax.jit(restain)(images / np.float32(255), factors, 0 * factors)
    return np.rint(255 * np.asarray(shifted)).astype(np.uint8)


def _blurred(sigma: float, images: Pixels) -> Pixels:
    blurred = scipy.ndimage.gaussian_filter(images.astype(np.float32), sigma, axes=(1, 2))
    return np.rint(blurred).astype(np.uint8)
