"""`tile`: cut slides into a manifest of tiles, labelled by QuPath annotations."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxpath.atomic import file_digest, write_text
from jaxpath.data.sources.columns import RESOLUTION
from jaxpath.data.sources.tables import read_table, write_table
from jaxpath.errors import UserError, require
from jaxpath.progress import progress
from jaxpath.slides import qupath
from jaxpath.slides.finding import find_slides
from jaxpath.slides.reading import Slide
from jaxpath.slides.tiling import find_tissue, read_ahead
from jaxpath.workflows.predictor import Paths, listed
from jaxpath.workflows.run_folder import sole_writer
from jaxpath.workflows.slide_jobs import (
    LEAST_TISSUE,
    TABLE,
    SlideJob,
    SlideReading,
    Summary,
    raise_faults,
    with_suffix,
)

MANIFEST_FILE, SLIDE_FOLDER = "manifest.csv", "slides"
_DIGEST_FILE = ".manifest.sha256"  # Empty while the manifest is being replaced.
LARGEST_SIZE = 4096


def tile(
    slides: Paths,
    out: str | Path,
    *,
    annotations: str | Path | None = None,
    size: int = 224,
    microns_per_pixel: float = 0.5,
    least_cover: float = 0.75,
    least_tissue: float = LEAST_TISSUE,
    slide_microns_per_pixel: float | None = None,
) -> pd.DataFrame:
    """Write the tiles of `slides`, and return the manifest of all the slides done in `out`.

    Args:
        annotations: A folder with `NAME.geojson` for each slide `NAME.*`, or one slide's file.
            By default such a file is looked for beside the slide, and without one its tiles have
            no labels.
        size: The tiles' side in pixels, at `microns_per_pixel`.
        least_cover: The share of a tile that one class must cover. Other tiles are left out.
    """
    require(1 <= size <= LARGEST_SIZE, "--size", size, f"from 1 to {LARGEST_SIZE}")
    require(0 < microns_per_pixel < 1000, "--microns-per-pixel", microns_per_pixel, "above 0")
    require(0.5 < least_cover <= 1, "--least-cover", least_cover, "above 0.5 and at most 1")
    reading = SlideReading(slide_microns_per_pixel, least_tissue)
    folder, geometry = Path(out).expanduser(), {"size": size, RESOLUTION: microns_per_pixel}
    given = listed(slides)
    found, others = find_slides(given)
    # A folder's other images are not asked for, but a file that is named is.
    found += [each for each in others if each in given and not Path(each).is_dir()]
    if not found:
        raise UserError(f"There is no whole slide in {', '.join(given)}.")
    source = None if annotations is None else Path(annotations).expanduser()
    if source and not source.is_dir() and len(found) > 1:
        raise UserError(
            "With several slides, --annotations must be a folder of NAME.geojson files."
        )

    def recipe(slide: Path) -> dict[str, Any]:
        file = _annotations_of(slide, source)
        return geometry | {"annotations": file and file_digest(file), "least_cover": least_cover}

    work = functools.partial(_cut, source, size, microns_per_pixel, least_cover, least_tissue)
    job = SlideJob(folder / SLIDE_FOLDER, ("", TABLE), reading, recipe, work)
    with sole_writer(folder, "Choose another --out."):
        _require_own_folder(folder, geometry, job.finished())
        faults = job.run(found)
        tables = [read_table(job.folder / (each["name"] + TABLE)) for each in job.finished()]
        manifest = pd.concat(tables or [pd.DataFrame()], ignore_index=True)
        if tables:
            write_text(folder / _DIGEST_FILE, "")
            write_table(manifest, folder / MANIFEST_FILE)
            write_text(folder / _DIGEST_FILE, file_digest(folder / MANIFEST_FILE))
    raise_faults(faults, len(found))
    return manifest.astype({"x": int, "y": int, "side": int, RESOLUTION: float})


def _cut(
    source: Path | None,
    size: int,
    microns: float,
    least_cover: float,
    least_tissue: float,
    slide: Slide,
    path: Path,
    stem: Path,
) -> Summary:
    file = _annotations_of(path, source)
    annotations = qupath.read_annotations(file) if file else []
    tiling = find_tissue(slide, size * microns, size, least_tissue)
    corners, labels = tiling.corners, np.full(len(tiling.corners), "")
    if annotations:
        labels = qupath.label_windows(annotations, corners, tiling.window, least_cover)
        corners, labels = corners[labels != ""], labels[labels != ""]

    def save(x: int, y: int) -> str:
        name = f"{stem.name}/{x}_{y}.png"
        slide.tile(x, y, tiling.window, size).save(stem.parent / name, compress_level=1)
        return f"{SLIDE_FOLDER}/{name}"

    stem.mkdir(exist_ok=True)
    paths: list[str] = []
    with progress(path.name, len(corners)) as advance:
        for chunk in read_ahead(corners, 16, save):
            paths += chunk
            advance(len(chunk))
    table = pd.DataFrame({"path": paths, "label": labels, "slide": stem.name})
    places = {**dict(zip("xy", corners.T, strict=True)), "side": tiling.window, RESOLUTION: microns}
    write_table(table.assign(**places), with_suffix(stem, TABLE))
    return {"tiles": len(paths)}


def _annotations_of(slide: Path, source: Path | None) -> Path | None:
    if source and source.is_file():
        return source
    files = [(source or slide.parent) / f"{name}.geojson" for name in (slide.name, slide.stem)]
    file = next(filter(Path.is_file, files), None)
    if source and not file:
        raise UserError(f"There are no annotations at {files[-1] if source.is_dir() else source}.")
    return file


def _require_own_folder(folder: Path, geometry: dict[str, Any], done: list[Summary]) -> None:
    manifest, digest = folder / MANIFEST_FILE, folder / _DIGEST_FILE
    if manifest.exists() and not (
        digest.exists() and digest.read_text() in ("", file_digest(manifest))
    ):
        raise UserError(
            f"{manifest} is not as jaxpath wrote it. Rename it, or choose another --out."
        )
    if any(each["recipe"].get(key) != value for each in done for key, value in geometry.items()):
        raise UserError(
            f"{folder} holds tiles of another size or resolution. Choose another --out."
        )
