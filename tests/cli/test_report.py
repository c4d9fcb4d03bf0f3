"""report.html in a real browser."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import jaxpath
from jaxpath.data.sources.tables import read_table
from jaxpath.report.run_report import FIGURES
from jaxpath.report.wording import threshold_text

CLASSES = ("<script>alert(1)</script>", "=1+1 $x^$")


@pytest.mark.slow
def test_the_report_shows_the_run_and_keeps_text_as_text(
    reports, browser_page, toy_tiles, toy_settings, refused, tmp_path
):
    rows = pd.DataFrame({"path": [f"<script>secret{n}.png" for n in range(300)]})
    tiles, numbers = toy_tiles(300), np.arange(300)
    for path, image in zip(rows["path"], tiles.store, strict=True):
        Image.fromarray(image).save(tmp_path / path)
    rows["label"] = np.array(CLASSES)[(tiles.labels == 0) ^ (numbers % 25 == 0) * 1]
    rows["split"] = np.select([numbers < 200, numbers < 240], ["train", "val"], "test")
    rows["patient"] = [f"secret-patient{n // 7}" for n in numbers]  # Two of them leak.
    rows["slide"], rows["site"] = (
        rows["patient"] + "-slide",
        np.where(numbers % 2, "north", "south"),
    )
    rows.to_csv(tmp_path / "secret.csv", index=False)
    run = jaxpath.train(
        data=tmp_path / "secret.csv", workdir=tmp_path / "run", overrides=toy_settings
    )
    metrics = jaxpath.evaluate(run, positive=CLASSES[1])

    page = browser_page
    page.goto((run.folder / "report.html").as_uri())
    assert page.inner_text("#accuracy b") == f"{metrics['test']['accuracy']:.1%}"
    assert page.locator("script").count() == 0
    assert page.locator("#classes td:first-child").all_inner_texts() == [
        f"{name}" for name in CLASSES
    ]
    assert "<script>secret" in page.inner_text(".errors")
    assert "secret-patient" in page.inner_text("[role=alert]")
    assert threshold_text(metrics["test"]["operating_point"]["threshold"]) in page.inner_text(
        "body"
    )
    drawn = set(FIGURES) - {"reconstructions"}
    assert page.locator("figure img").count() == len(drawn)
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    saved = {path.name for path in run.folder.glob("figures/[!.]*")}
    assert saved == {f"{name}.{kind}" for name in drawn for kind in ("png", "pdf")}

    page.goto((run.folder / "report_shareable.html").as_uri())
    assert "north" in page.inner_text("body") and "Leak" in page.inner_text("body")
    assert not any(
        word in page.content() for word in ("secret-", "secret.", ";secret", tmp_path.name)
    )

    assert ",'=1+1" in (run.folder / "predictions.csv").read_text()
    assert set(read_table(run.folder / "predictions.csv")["label"]) == set(CLASSES)

    one_class = rows.query("split == 'test' and label == @CLASSES[0]").head(3)
    one_class.to_csv(tmp_path / "few.csv", index=False)
    jaxpath.evaluate(run, tmp_path / "few.csv", tmp_path / "few")
    assert json.loads((tmp_path / "few/metrics.json").read_text())["test"]["auroc"] is None
    page.goto((tmp_path / "few/report.html").as_uri())
    assert "Only one class" in page.inner_text("#auroc")
    (tmp_path / "report.html").write_text("<p>The user's own.")
    assert "--out" in refused("evaluate", run.folder, "--out", tmp_path)
