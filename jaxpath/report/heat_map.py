"""A slide beside the same slide under its tiles' predictions."""

from collections.abc import Sequence

import matplotlib.colors
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

from jaxpath.evaluation.metrics import Probabilities
from jaxpath.report.figures import COLOURS, short
from jaxpath.slides.tiling import Tiling

OPACITY = 0.7
LONGEST_INCHES = 6.5
OTHER_COLOUR = "#999999"


def class_colours(probs: Probabilities) -> list[str]:
    """Fixed by class where the palette allows; else the commonest predictions get the colours."""
    counts = np.bincount(probs.argmax(1), minlength=probs.shape[1])
    ranks = (-counts).argsort(kind="stable").argsort()
    palette = (*COLOURS, "#882255")
    places = range(len(counts)) if len(counts) <= len(palette) else ranks
    return [palette[place] if place < len(palette) else OTHER_COLOUR for place in places]


def heat_map(
    tiling: Tiling, probs: Probabilities, classes: Sequence[str], positive: int | None
) -> Figure:
    """With two classes, the probability of one. With more, the class, paler where it is unsure."""
    slide, window = tiling.slide, tiling.window
    inches = LONGEST_INCHES / max(slide.width, slide.height)
    width, height = max(inches * slide.width, 2), max(inches * slide.height, 2)
    is_wide = width > height
    size = (width + 2.4, 2 * height + 0.8) if is_wide else (2 * width + 2.6, height + 0.6)
    figure = Figure(size, layout="compressed")
    plain, heated = figure.subplots(1 + is_wide, 2 - is_wide, sharex=True, sharey=True)
    picture = Image.fromarray(tiling.overview)
    picture.thumbnail((1200, 1200))
    plain.imshow(picture, extent=(0, slide.width, slide.height, 0))
    heated.imshow(picture.convert("LA").convert("RGBA"), extent=(0, slide.width, slide.height, 0))

    if len(classes) == 2:
        shown = 1 if positive is None else positive
        scale = matplotlib.cm.ScalarMappable(matplotlib.colors.Normalize(0, 1), "viridis")
        colours = scale.to_rgba(probs[:, shown], OPACITY)
        figure.colorbar(scale, ax=heated, shrink=0.6, label=f"P({short(classes[shown])})")
    else:
        palette, predicted = class_colours(probs), probs.argmax(1)
        colours = matplotlib.colors.to_rgba_array(palette)[predicted]
        colours[:, 3] = OPACITY * (0.3 + 0.7 * probs.max(1))
        names = {palette[index]: short(classes[index]) for index in np.unique(predicted)}
        names |= {OTHER_COLOUR: "others"} if OTHER_COLOUR in names else {}
        patches = [Patch(color=colour, alpha=OPACITY) for colour in names]
        figure.legend(patches, names.values(), loc="outside right center", frameon=False)
    grid = np.zeros((slide.height // window, slide.width // window, 4), np.uint8)
    grid[tuple((tiling.corners // window).T[::-1])] = 255 * colours
    heated.imshow(grid, extent=(0, window * grid.shape[1], window * len(grid), 0))
    heated.set(xlim=(0, slide.width), ylim=(slide.height, 0), xlabel="Full-resolution pixels")
    return figure
