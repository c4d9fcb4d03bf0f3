"""Telling whole slides from tiles."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import openslide

from jaxpath.data.images import UnreadableImage, read_images
from jaxpath.data.sources.listing import SLIDE_SUFFIXES, list_folder

HEAT_MAP = ".heatmap"  # Ours may lie among the slides.
LARGEST_TILE_FILE = 2048


def find_slides(inputs: Sequence[str]) -> tuple[list[str], list[str]]:
    """The slides among files and folders, and the other inputs."""
    slides, others = list[str](), list[str]()
    for given in inputs:
        if not (path := Path(given).expanduser()).is_dir():
            (slides if _is_slide(path) else others).append(given)
            continue
        listing = list_folder(given)
        files = [file for file in listing.images + listing.others if _is_slide(listing.root / file)]
        slides += listing.paths(sorted(files))
        if not files:
            others.append(given)
            continue
        images = listing.paths(sorted(set(listing.images) - set(files)))
        others += [image for image in images if not image.endswith(f"{HEAT_MAP}.png")]
    # Among slides, a TIFF that is no tile is a damaged slide, and must not stop the rest.
    damaged = {each for each in others if slides and _is_damaged_tiff(Path(each).expanduser())}
    by_series = {_series_of(Path(each).expanduser()): each for each in [*slides, *sorted(damaged)]}
    return list(by_series.values()), [each for each in others if each not in damaged]


def _is_damaged_tiff(path: Path) -> bool:
    is_tiff = path.suffix.lower() in (".tif", ".tiff")
    return is_tiff and isinstance(next(read_images(None, [str(path)])), UnreadableImage)


def _is_slide(path: Path) -> bool:
    """A TIFF counts if a scanner wrote it, or if it is tiled, and a pyramid or large."""
    if path.suffix.lower() not in (".tif", ".tiff"):
        return path.suffix.lower() in SLIDE_SUFFIXES
    if (vendor := openslide.OpenSlide.detect_format(path)) != "generic-tiff":
        return vendor is not None
    try:
        with openslide.OpenSlide(path) as slide:
            return slide.level_count > 1 or max(slide.dimensions) > LARGEST_TILE_FILE
    except openslide.OpenSlideError:
        return False


def _series_of(path: Path) -> str:
    """The same for every file of one slide: DICOM keeps each level in its own."""
    if path.suffix.lower() == ".dcm":
        with (
            contextlib.suppress(openslide.OpenSlideError, KeyError),
            openslide.OpenSlide(path) as slide,
        ):
            return slide.properties["dicom.SeriesInstanceUID"]
    return str(path.absolute())
