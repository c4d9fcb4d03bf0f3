import contextlib

import numpy as np
import pytest

from jaxpath.slides.reading import Slide
from jaxpath.slides.tiling import find_tissue, tissue_mask


@pytest.mark.parametrize("glass", [(255, 255, 255), (243, 241, 244), (216, 214, 205)])
@pytest.mark.parametrize("filler", [(255, 255, 255, 255), (0, 0, 0, 0), (0, 0, 0, 255)])
def test_tissue_is_told_from_any_glass_and_any_filler(glass, filler):
    stains = [(0.95, 0.82, 0.9), (0.4, 0.25, 0.6), (0.7, 0.55, 0.35)]  # Eosin, haematoxylin, DAB.
    colours = (
        [(*np.multiply(glass, stain), 255) for stain in stains] + [(*glass, 255)] + [filler] * 4
    )
    overview = np.array([colours] * 8, np.uint8).repeat(8, 1)
    assert tissue_mask(overview)[0, ::8].tolist() == [True] * 3 + [False] * 5


def test_the_real_slides_tiles_hold_tissue_and_the_rest_glass(real_data):
    (path,) = (real_data / "samples/slides").glob("*.svs")
    with contextlib.closing(Slide(path)) as slide:
        tissue, every = (find_tissue(slide, 96, 96, least) for least in (0.25, 0))
        assert (tissue.window, len(every.corners)) == (192, 11 * 15)
        kept = set(map(tuple, tissue.corners))
        for corner in map(tuple, every.corners):
            saturated = (
                np.asarray(slide.tile(*corner, 192, 48).convert("HSV"))[..., 1] > 25
            ).mean()
            assert saturated > 0.1 if corner in kept else saturated < 0.4
    assert 40 < len(kept) < 100
