"""A whole slide, through OpenSlide.

Coordinates are in full-resolution pixels from the corner of the scanned area, as in QuPath.
"""

import math
from pathlib import Path

import numpy as np
import openslide
from jaxtyping import UInt8
from PIL import Image

from jaxpath.errors import UserError

# A coarser figure is a printer's or a screen's, which many programs write into any TIFF.
COARSEST_MICRONS = 20
_BLOCK = 2048  # The most pixels a side that are read at once.


class Slide:
    """Any thread may read. `microns_per_pixel`, if given, replaces the file's own."""

    def __init__(self, path: Path, microns_per_pixel: float | None = None) -> None:
        self._slide = openslide.OpenSlide(path)
        self._given_microns = microns_per_pixel
        whole = (0, 0, *self._slide.dimensions)
        self._left, self._top, self.width, self.height = (
            int(self._slide.properties.get(f"openslide.bounds-{name}", default))
            for name, default in zip(("x", "y", "width", "height"), whole, strict=True)
        )

    def close(self) -> None:
        self._slide.close()

    @property
    def microns_per_pixel(self) -> float:
        if self._given_microns:
            return self._given_microns
        across, down = (float(self._slide.properties.get(f"openslide.mpp-{a}", 0)) for a in "xy")
        if not 0 < across <= COARSEST_MICRONS:
            fault = "does not say its resolution"
        elif not math.isclose(across, down or across, rel_tol=0.05):
            fault = f"has pixels that are not square ({across:g} by {down:g} microns)"
        else:
            return across
        raise UserError(f"The slide {fault}. Give it with --slide-microns-per-pixel.")

    def tile(self, x: int, y: int, window: int, size: int) -> Image.Image:
        """The square of side `window` at (x, y), over white, resized to `size`."""
        region = self._read(x, y, window, window, window / size)
        white = Image.new("RGB", region.size, "white")
        white.paste(region, mask=region)
        return white.resize((size, size), Image.Resampling.BICUBIC)

    def overview(self, longest_side: int) -> UInt8[np.ndarray, "height width 4"]:
        """The whole slide, shrunk a block at a time. What was not scanned is transparent."""
        shrink = max(self.width, self.height, longest_side) / longest_side
        width, height = (max(round(side / shrink), 1) for side in (self.width, self.height))
        across, down = self.width / width, self.height / height
        step = max(int(_BLOCK * self._slide.level_downsamples[self._level(shrink)] / shrink), 1)
        picture = Image.new("RGBA", (width, height))
        for top in range(0, height, step):
            for left in range(0, width, step):
                size = min(step, width - left), min(step, height - top)
                corner = round(left * across), round(top * down)
                region = self._read(*corner, size[0] * across, size[1] * down, shrink)
                picture.paste(region.resize(size, Image.Resampling.BOX), (left, top))
        return np.asarray(picture)

    def _read(self, x: int, y: int, width: float, height: float, shrink: float) -> Image.Image:
        level = self._level(shrink)
        scale = self._slide.level_downsamples[level]
        size = max(round(width / scale), 1), max(round(height / scale), 1)
        return self._slide.read_region((self._left + int(x), self._top + int(y)), level, size)

    def _level(self, shrink: float) -> int:
        # A level that is meant to be 4 times smaller may be 4.001 times.
        return self._slide.get_best_level_for_downsample(1.01 * shrink)
