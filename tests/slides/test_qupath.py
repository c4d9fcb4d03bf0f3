import json

import numpy as np
import pytest
import shapely

from jaxpath.errors import UserError
from jaxpath.slides.qupath import Annotation, label_windows, read_annotations

ROW = np.array([[x, 0] for x in range(0, 100, 10)])


def span(label, start, end):
    return Annotation(label, shapely.box(start, 0, end, 10))


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ([span("a", 2, 37)], "aaa......."),
        ([span("a", 0, 5), span("a", 5, 10), span("a", 10, 15), span("a", 10, 16)], "a........."),
        ([span("a", 0, 100), span("b", 20, 60), span("a", 30, 40)], "aababbaaaa"),
        ([span("a", 0, 50), span("b", 30, 80)], "aaa..bbb.."),
        ([span("a", 0, 30), span("b", 0, 30)], ".........."),
        ([span("Region*", 0, 100), span("a", 0, 50), span("Ignore*", 10, 20)], "a.aaa....."),
    ],
)
def test_a_tile_takes_the_one_class_that_covers_it(annotations, expected):
    assert "".join(each or "." for each in label_windows(annotations, ROW, 10, 0.75)) == expected


def test_annotations_are_read_in_each_form_that_qupath_saves(tmp_path):
    def feature(shape, **properties):
        return {"type": "Feature", "geometry": shape.__geo_interface__, "properties": properties}

    ring = shapely.box(0, 0, 30, 10).difference(shapely.box(11, 1, 19, 9))
    area = feature(ring, objectType="annotation", classification={"name": "Tumor"})
    others = [
        feature(ring, objectType="annotation"),
        feature(ring, objectType="detection", classification={"name": "Cell"}),
        feature(shapely.Point(1, 1), classification={"name": "Mitosis"}),
    ]
    path = tmp_path / "slide.geojson"
    for content in (area, [area, *others], {"type": "FeatureCollection", "features": [area]}):
        path.write_text(json.dumps(content), encoding="utf-8-sig")
        assert list(label_windows(read_annotations(path), ROW[:3], 10, 0.75)) == [
            "Tumor",
            "",
            "Tumor",
        ]
    for text, message in [(json.dumps(others), "no annotated area"), ("[1", "not QuPath's")]:
        path.write_text(text)
        with pytest.raises(UserError, match=message):
            read_annotations(path)
