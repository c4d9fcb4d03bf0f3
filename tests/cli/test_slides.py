"""`predict` and `tile` on generated slides."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from PIL import Image

import jaxpath
from jaxpath.cli.main import main
from jaxpath.data.sources import read_source

# At 0.25 microns, a window of 16 px is one of the toy tiles of 8 px at 0.5.
AREAS = {"red": (32, 16, 96, 64), "blue": (160, 64, 224, 112)}
MODEL = "--config.data.microns_per_pixel=0.5"


def write_slide(path, microns=0.25, areas=AREAS):
    pixels = np.full((135, 250, 3), 240, np.uint8)
    for name, (left, top, right, bottom) in areas.items():
        pixels[top:bottom, left:right] = 100 + 70 * np.eye(3)[["red", "green", "blue"].index(name)]
    dots = (1e4 / microns,) * 2 if microns else (72, 72)
    path.parent.mkdir(exist_ok=True)
    with tifffile.TiffWriter(path) as tiff:
        unit = "CENTIMETER" if microns else "INCH"
        tiff.write(pixels, tile=(32, 32), resolution=dots, resolutionunit=unit)
        tiff.write(pixels[:132:4, :248:4], tile=(32, 32), subfiletype=1)
    return path


def corners_of(area):
    left, top, right, bottom = area
    return {(x, y) for x in range(left, right, 16) for y in range(top, bottom, 16)}


def by_class(table, column):
    return {name: set(zip(own["x"], own["y"], strict=True)) for name, own in table.groupby(column)}


def test_a_slides_results_lie_on_its_tissue(original_run, tmp_path):
    slide, out = write_slide(tmp_path / "case.1.tiff"), tmp_path / "out"
    assert main(["predict", str(original_run), str(slide), "--out", str(out), MODEL]) == 0
    table = pd.read_csv(out / "case.1.tiles.csv")
    assert by_class(table, "prediction") == {name: corners_of(area) for name, area in AREAS.items()}
    collection = json.loads((out / "case.1.tiles.geojson").read_text())
    assert collection["type"] == "FeatureCollection"
    for name, area in AREAS.items():
        own = [
            shapely.geometry.shape(each["geometry"])
            for each in collection["features"]
            if each["properties"]["classification"]["name"] == name
        ]
        assert shapely.union_all(own).equals(shapely.box(*area))
    assert Image.open(out / "case.1.heatmap.png").width > 800
    (row,) = pd.read_csv(out / "slide_predictions.csv").to_dict("records")
    assert (row["tiles"], row["p_red"]) == (24, pytest.approx(table["p_red"].mean()))


def test_no_resolution_is_guessed(refused, original_run, tmp_path):
    known, unknown = write_slide(tmp_path / "a.tif"), write_slide(tmp_path / "b.tif", None)
    command = ["predict", original_run, "--out", tmp_path / "out"]
    assert "--config.data.microns_per_pixel" in refused(*command, known)
    assert "--slide-microns-per-pixel" in refused(*command, unknown, MODEL)
    assert "folder" in refused(*command, known, MODEL, "--out", tmp_path / "out.csv")
    assert not (tmp_path / "out").exists()


def test_a_bad_slide_stops_no_other_and_finished_ones_are_skipped(
    refused, original_run, tmp_path, monkeypatch
):
    monkeypatch.setattr("jaxpath.workflows.predict_slides.heat_map", lambda *_: None)
    monkeypatch.setattr(
        "jaxpath.workflows.predict_slides.save_figure",
        lambda _, stem, __: stem.with_name(f"{stem.name}.png").touch(),
    )
    slides, out = tmp_path / "slides", tmp_path / "out"
    write_slide(slides / "glass.tif", areas={})
    write_slide(slides / "same.tif")
    write_slide(slides / "more/same.tif", areas={"green": AREAS["red"]})
    (slides / "broken.svs").write_text("not a slide")
    (slides / "broken.tiff").write_bytes((slides / "same.tif").read_bytes()[:100])
    command = ["predict", original_run, slides, "--out", out, MODEL]
    assert "2 of 5 slides failed" in refused(*command)
    assert sorted(pd.read_csv(out / "slide_predictions.csv")["tiles"]) == [0, 12, 24]

    def stamps():
        return {path: path.stat().st_mtime_ns for path in out.glob("*.tiles.*")}

    before = stamps()
    for broken in slides.glob("broken.*"):
        broken.unlink()
    jaxpath.predict(original_run, slides / "same.tif", out, {"data.microns_per_pixel": 0.5})
    assert main(list(map(str, command))) == 0 and stamps() == before
    write_slide(slides / "glass.tif", areas={"red": AREAS["red"]})
    assert main([*map(str, command), "--least-tissue=0"]) == 0
    assert pd.read_csv(out / "slide_predictions.csv")["tiles"].tolist() == [15 * 8] * 3


def test_tile_makes_a_manifest_with_its_resolution(refused, tmp_path):
    slides, out = tmp_path / "slides", tmp_path / "out"
    features = [
        {
            "geometry": shapely.box(*area).buffer(20).__geo_interface__,
            "properties": {"classification": {"name": name}},
        }
        for name, area in AREAS.items()
    ]
    write_slide(slides / "a.tif")
    (slides / "a.geojson").write_text(json.dumps(features))
    shutil.copy(slides / "a.tif", slides / "unannotated.tif")
    command = ["tile", slides, "--out", out, "--size", 8]
    assert main(list(map(str, command))) == 0
    manifest = pd.read_csv(out / "manifest.csv", na_filter=False)
    expected = {name: corners_of(area) for name, area in AREAS.items()}
    assert by_class(manifest.query("slide == 'a'"), "label") == expected
    assert manifest.query("slide == 'unannotated'")["label"].tolist() == [""] * 24
    assert (np.asarray(Image.open(out / manifest["path"][0])) == (170, 100, 100)).all()
    prepared = read_source(jaxpath.configure(None, {"data.path": out / "manifest.csv"}).data)
    assert (prepared.microns_per_pixel, prepared.classes) == (0.5, ("blue", "red"))

    assert "another size" in refused(*command, "--size", 16)
    assert "unannotated.geojson" in refused(*command, "--annotations", slides)
    manifest.assign(patient="p").to_csv(out / "manifest.csv", index=False)
    assert "not as jaxpath wrote it" in refused(*command)
