"""`predict`: classify tiles and whole slides with a run or an export."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from jaxpath import cluster
from jaxpath.config.overrides import configure_data, flatten
from jaxpath.data.sources.tables import write_table
from jaxpath.devices import Devices
from jaxpath.errors import UserError, require
from jaxpath.slides.finding import find_slides
from jaxpath.workflows.load import Trained, load
from jaxpath.workflows.predictor import Inputs, collected, listed
from jaxpath.workflows.results import require_replaceable
from jaxpath.workflows.run_folder import CONFIG_FILE, PREDICTIONS_FILE, SPLITS_FILE
from jaxpath.workflows.slide_jobs import LEAST_TISSUE, SlideReading

_RESOLUTION = "data.microns_per_pixel"


def predict(
    run: Trained,
    inputs: Inputs,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    slide_microns_per_pixel: float | None = None,
    least_tissue: float = LEAST_TISSUE,
) -> pd.DataFrame:
    """Classify tiles and whole slides. The table has a row for each.

    Args:
        out: A `.csv` file for the table, or a folder. Slides need a folder.
        overrides: How to read the inputs, such as `{"data.columns.path": "picture"}`, and the
            training tiles' `data.microns_per_pixel` if the run lacks it.
    """
    model, overrides = load(run).model, flatten(overrides or {})
    if _RESOLUTION in overrides:
        microns = configure_data("", {_RESOLUTION: overrides.pop(_RESOLUTION)}).microns_per_pixel
        require((microns or 0) > 0, _RESOLUTION, microns, "above 0")
        model = dataclasses.replace(model, microns_per_pixel=microns)
    reading = SlideReading(slide_microns_per_pixel, least_tissue)
    path = None if out is None else Path(out).expanduser()
    inputs = collected(inputs)
    slides, others = find_slides(listed(inputs))
    if slides and (not path or path.is_file() or path.suffix.lower() == ".csv"):
        raise UserError(f"{slides[0]} is a whole slide, so --out must be a folder.")
    Devices().announce()

    destination = None
    if path and (others or not slides):
        destination = _destination(path / PREDICTIONS_FILE if slides else path, others)
    tables = []
    if slides and path:
        from jaxpath.workflows.predict_slides import predict_slides  # Matplotlib is slow to import.

        tables.append(predict_slides(model, slides, path, reading))
    if others or not slides:
        tables.append(model.predict(others if slides else inputs, overrides))
        if destination:
            require_replaceable(destination, tables[-1].columns)
            cluster.by_leader(write_table, tables[-1], destination)
    return pd.concat(tables, ignore_index=True)


def _destination(path: Path, inputs: list[str]) -> Path:
    """Where the table goes. Only an earlier table of predictions may be replaced."""
    if path.is_dir() or not (path.suffix or path.exists()):
        path = path / PREDICTIONS_FILE
    if path.suffix.lower() != ".csv":
        raise UserError(f"--out must be a .csv file or a folder, not {path}.")
    if path.name in (PREDICTIONS_FILE, SPLITS_FILE) and (path.parent / CONFIG_FILE).exists():
        raise UserError(f"{path} is one of a run's own results. Choose another --out.")
    require_replaceable(path)
    if any(path.resolve() == Path(each).resolve() for each in inputs):
        raise UserError(f"{path} is one of the inputs. Choose another --out.")
    return path
