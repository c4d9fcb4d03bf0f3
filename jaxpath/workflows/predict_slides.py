"""Whole slides through a model: a heat map, a table and QuPath's GeoJSON for each."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib.colors
import numpy as np
import pandas as pd

from jaxpath import cluster
from jaxpath.data.sources.tables import write_table
from jaxpath.devices import Devices
from jaxpath.errors import UserError
from jaxpath.evaluation.inference import Inference, Pixels, Positions
from jaxpath.evaluation.metrics import Probabilities
from jaxpath.evaluation.operating_point import positive_class
from jaxpath.progress import progress
from jaxpath.report.figures import house_style, save_figure
from jaxpath.report.heat_map import class_colours, heat_map
from jaxpath.slides import qupath
from jaxpath.slides.finding import HEAT_MAP
from jaxpath.slides.reading import Slide
from jaxpath.slides.tiling import Tiling, find_tissue, read_ahead
from jaxpath.workflows.predictor import Predictor
from jaxpath.workflows.results import prediction_table, probabilities, require_replaceable
from jaxpath.workflows.slide_jobs import (
    TABLE,
    SlideJob,
    SlideReading,
    Summary,
    raise_faults,
    with_suffix,
)

SLIDES_FILE = "slide_predictions.csv"
GEOJSON = ".tiles.geojson"


def predict_slides(
    model: Predictor, slides: Sequence[str], folder: Path, reading: SlideReading
) -> pd.DataFrame:
    """A row for each slide in `folder` that this model has done, with its tiles' mean."""
    if not model.tile_microns:
        raise UserError(
            "The resolution of the model's training tiles is unknown, so slides cannot be cut to "
            "match. Give it with --config.data.microns_per_pixel."
        )
    require_replaceable(folder / SLIDES_FILE)
    recipe = {"model": model.digest(), "tile_microns": model.tile_microns}
    work = functools.partial(_predict, model, model.inference(devices=Devices().local), reading)
    job = SlideJob(folder, (f"{HEAT_MAP}.png", TABLE, GEOJSON), reading, lambda _: recipe, work)
    faults = job.run(slides)
    cluster.barrier()

    done = [each for each in job.finished() if each["recipe"].get("model") == recipe["model"]]
    means = np.array([each["mean"] or [np.nan] * len(model.classes) for each in done])
    paths = [each["path"] for each in done]
    table = prediction_table(paths, "", means.reshape(-1, len(model.classes)), model.classes)
    table["prediction"] = table["prediction"].mask(table["confidence"].isna(), "")
    table["tiles"] = [each["tiles"] for each in done]
    if cluster.greatest(len(done)):
        cluster.by_leader(write_table, table, folder / SLIDES_FILE)
    raise_faults(faults, len(slides))
    return table


def _predict(
    model: Predictor,
    inference: Inference,
    reading: SlideReading,
    slide: Slide,
    path: Path,
    stem: Path,
) -> Summary:
    size, shape = model.preprocessing.image_size, model.preprocessing.shape
    tiling = find_tissue(slide, model.tile_microns, size, reading.least_tissue)

    def pixels_at(x: int, y: int) -> Pixels:
        tile = slide.tile(x, y, tiling.window, size).convert("L" if shape[-1] == 1 else "RGB")
        return np.asarray(tile).reshape(shape)

    def read(positions: Positions, chunk_size: int) -> Iterator[Pixels]:
        return map(np.stack, read_ahead(tiling.corners[positions], chunk_size, pixels_at))

    with progress(path.name, len(tiling.corners)) as advance:
        probs = probabilities(inference.collect(len(tiling.corners), shape, read, advance))

    table = prediction_table([str(path)] * len(probs), "", probs, model.classes)
    places = dict(zip("xy", tiling.corners.T, strict=True))
    write_table(table.assign(**places, side=tiling.window), with_suffix(stem, TABLE))
    qupath.write_tiles(
        with_suffix(stem, GEOJSON), tiling.window, _features(tiling, probs, model.classes)
    )
    with house_style():
        figure = heat_map(tiling, probs, model.classes, positive_class(model.classes, None))
        save_figure(figure, with_suffix(stem, HEAT_MAP), ("png",))
    return {"tiles": len(probs), "mean": probs.mean(0).tolist() if len(probs) else None}


def _features(
    tiling: Tiling, probs: Probabilities, classes: Sequence[str]
) -> Iterator[tuple[int, int, dict[str, Any]]]:
    colours = np.rint(255 * matplotlib.colors.to_rgba_array(class_colours(probs))[:, :3])
    names = [f"p_{name}" for name in classes]
    for (x, y), own in zip(tiling.corners, probs, strict=True):
        best = own.argmax()
        classification = {"name": classes[best], "color": colours[best].astype(int).tolist()}
        measurements = dict(zip(names, own.round(4).tolist(), strict=True))
        yield int(x), int(y), {"classification": classification, "measurements": measurements}
