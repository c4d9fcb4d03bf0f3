"""Arrays and data frames as inputs, `embed`, and exports in place of runs."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import jaxpath
from jaxpath.cli.main import main


@pytest.fixture(scope="module")
def files(data):
    return sorted(data.glob("*/*.png"))[::7]


@pytest.fixture(scope="module")
def images(files):
    return np.stack([Image.open(file) for file in files])


def test_files_frames_arrays_and_exports_predict_alike(
    original_run, data, files, images, tmp_path, monkeypatch
):
    run = jaxpath.load(original_run)
    expected = run.predict(files).filter(like="p_")
    monkeypatch.chdir(data)
    frame = pd.DataFrame({"image": [file.relative_to(data) for file in files], "note": "x"})
    assert run.predict(frame)["path"].tolist() == frame["image"].map(str).tolist()
    assert main(["export", str(original_run), "--out", str(tmp_path)]) == 0
    for inputs in (frame, images, list(map(Image.fromarray, images))):
        pd.testing.assert_frame_equal(jaxpath.predict(tmp_path, inputs).filter(like="p_"), expected)
    assert len(run.predict(images[0])) == len(run.predict(Image.open(files[0]))) == 1
    assert len(jaxpath.predict(run, data.glob("red/*.png"))) == 100
    at_half_a_micron = dataclasses.replace(run.model, microns_per_pixel=0.5)
    assert at_half_a_micron.warn_of_scale(8, 1) and not at_half_a_micron.warn_of_scale(16, 0.25)
    for wrong in (images / 255, images.transpose(0, 3, 1, 2)):
        with pytest.raises(jaxpath.UserError, match="uint8"):
            run.predict(wrong)
    metrics = jaxpath.evaluate(
        tmp_path, frame.assign(label=[file.parent.name for file in files]), tmp_path / "out"
    )
    assert metrics["test"]["n"] == len(files) and "not checked" in metrics["cautions"][0]


def test_arrays_train_with_their_groups_and_resume(toy_tiles, toy_settings, tmp_path):
    tiles = toy_tiles(300)
    labels = pd.DataFrame({"label": tiles.labels, "patient": np.arange(300) // 30})
    given = {"workdir": tmp_path, "overrides": toy_settings | {"method.name": "standard"}}
    run = jaxpath.train(data=(tiles.store, labels), **given)
    assert run.classes == ("0", "1", "2") and run.metrics["test"]["accuracy"] > 0.9
    assert (pd.read_csv(tmp_path / "splits.csv").groupby("patient")["split"].nunique() == 1).all()
    assert jaxpath.train(data=(tiles.store.copy(), labels), **given).metrics == run.metrics
    assert jaxpath.check((tiles.store, tiles.labels)).classes == dict.fromkeys("012", 100)
    with pytest.raises(jaxpath.UserError, match="299 labels"):
        jaxpath.check((tiles.store, tiles.labels[1:]))


def test_embed_writes_the_features_that_the_head_reads(refused, original_run, files, tmp_path):
    run = jaxpath.load(original_run)
    for out in ("f.npz", "f.csv", "folder") * 2:
        assert (
            main(["embed", str(original_run), *map(str, files), "--out", str(tmp_path / out)]) == 0
        )
    archive, table = np.load(tmp_path / "f.npz"), pd.read_csv(tmp_path / "f.csv", index_col="path")
    paths = pd.read_csv(tmp_path / "folder/features.paths.csv")["path"]
    assert list(archive["paths"]) == list(table.index) == list(paths) == list(map(str, files))
    np.testing.assert_array_equal(np.load(tmp_path / "folder/features.npy"), archive["features"])
    head = run.selected.networks["classifier"]["params"]["output"]
    odds = np.exp(table.to_numpy() @ head["kernel"] + head["bias"])
    np.testing.assert_allclose(
        odds / odds.sum(1)[:, None], run.predict(files).filter(like="p_"), atol=1e-5
    )

    np.save(tmp_path / "mine.npy", [1])
    assert "--out" in refused("embed", original_run, files[0], "--out", tmp_path / "mine.npy")
    assert "model.name" in refused("embed", "nowhere", files[0], "--out", tmp_path / "f.npz")
    random = {"model.weights": "", "data.image_size": 8}
    assert jaxpath.embed("tiny", files, overrides=random).features.shape == (len(files), 32)


def test_averaged_views_ignore_a_turn(original_run, files, images, tmp_path):
    def scores(pixels, **options):
        labels = [file.parent.name for file in files]
        jaxpath.evaluate(original_run, (pixels, labels), tmp_path, shift_tiles=0, **options)
        return pd.read_csv(tmp_path / "predictions.csv")["p_red"]

    turned = np.rot90(images, axes=(1, 2))
    np.testing.assert_allclose(
        *(scores(each, average_views=True) for each in (images, turned)), rtol=1e-4
    )
    assert not np.allclose(scores(images), scores(turned), rtol=1e-4)
