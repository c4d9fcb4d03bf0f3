"""QuPath's GeoJSON: annotations in, classified tiles out."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from jaxtyping import Shaped

from jaxpath.atomic import replacing
from jaxpath.errors import UserError
from jaxpath.slides.tiling import Corners

_DETECTIONS = ("detection", "cell", "tile")
CONTAINED = 0.95  # An outline drawn by hand may stray a little beyond its parent's.


class Annotation(NamedTuple):
    label: str
    shape: shapely.Geometry


def read_annotations(path: Path) -> list[Annotation]:
    """The classified areas. Lines, points and detections label nothing."""
    try:
        content = json.loads(path.read_bytes())
        features = content if isinstance(content, list) else content.get("features", [content])
        annotations = [
            Annotation(
                _label(properties), shapely.make_valid(shapely.geometry.shape(each["geometry"]))
            )
            for each in features
            if (properties := each.get("properties") or {}).get("objectType") not in _DETECTIONS
        ]
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        shapely.errors.ShapelyError,
    ) as error:
        raise UserError(
            f"{path} is not QuPath's GeoJSON ({type(error).__name__}: {error})."
        ) from error
    areas = [each for each in annotations if each.label and each.shape.area > 0]
    if not areas:
        raise UserError(f"{path} has no annotated area with a class. Set classes in QuPath.")
    return areas


def label_windows(
    annotations: list[Annotation], corners: Corners, window: int, least_cover: float
) -> Shaped[np.ndarray, " tiles"]:
    """The one class that covers enough of each window, or "".

    An area inside another keeps its own class, and where two only overlap, neither counts.
    Classes that end in a star, which QuPath ignores, take their area and give no label.
    """
    index = shapely.STRtree([each.shape for each in annotations])
    regions: dict[str, list[shapely.Geometry]] = {}
    for label, shape in annotations:
        rivals = [
            other.shape
            for other in (annotations[position] for position in index.query(shape))
            if other.label != label and not _encloses(other.shape, shape)
        ]
        if not label.endswith("*"):
            regions.setdefault(label, []).append(shape.difference(shapely.union_all(rivals)))

    boxes = shapely.box(*corners.T, *(corners + window).T)
    labels, index = np.full(len(corners), "", object), shapely.STRtree(boxes)
    for label, parts in regions.items():
        cover = np.zeros(len(corners))
        for part in shapely.get_parts(shapely.union_all(parts)):
            inside = index.query(part, "contains")
            border = np.setdiff1d(index.query(part, "intersects"), inside)
            cover[inside] = 1
            cover[border] += shapely.area(shapely.intersection(boxes[border], part)) / window**2
        labels[cover >= least_cover - 1e-9] = label
    return labels


def write_tiles(
    path: Path, window: int, tiles: Iterable[tuple[int, int, Mapping[str, Any]]]
) -> None:
    """A polygon for each (x, y, properties), written as it comes."""
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        for position, (x, y, properties) in enumerate(tiles):
            ring = [[x, y], [x + window, y], [x + window, y + window], [x, y + window], [x, y]]
            feature = {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": [ring]},
                "properties": {"objectType": "tile", **properties},
            }
            file.write(",\n"[not position :] + json.dumps(feature, separators=(",", ":")))
        file.write("\n]}\n")


def _label(properties: Mapping[str, Any]) -> str:
    named = properties.get("classification") or {}
    if isinstance(named, str):
        return named.strip()
    return str(named.get("name") or ": ".join(named.get("names", ()))).strip()


def _encloses(outer: shapely.Geometry, inner: shapely.Geometry) -> bool:
    shared = outer.intersection(inner).area
    return CONTAINED * inner.area <= shared < CONTAINED * outer.area
