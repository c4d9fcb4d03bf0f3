"""The commands as a user runs them, on toy tiles."""

import json
import shutil

import filelock
import numpy as np
import pandas as pd
import pytest

import jaxpath
from jaxpath.cli.arguments import parse_arguments
from jaxpath.cli.main import main


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def read_json(path):
    return json.loads(path.read_text())


def newest_checkpoint(run):
    return max(run.glob("checkpoints/[0-9]*"), key=lambda path: int(path.name))


@pytest.fixture
def run(original_run, tmp_path):
    return shutil.copytree(original_run, tmp_path / "run")


def test_flags_come_in_any_order_and_form():
    words = "--config.seed 3 --data check --noconfig.a --config.b --config demo train --config.c=-1"
    arguments = parse_arguments(words.split())
    assert (arguments.command, arguments.data, arguments.config) == ("train", "check", "demo")
    assert arguments.overrides == {"seed": "3", "a": "false", "b": "true", "c": "-1"}
    arguments = parse_arguments(["--out", "table.csv", "predict", "run", "a.png", "b.png"])
    assert (arguments.command, arguments.inputs) == ("predict", ["a.png", "b.png"])


def test_a_run_holds_the_documented_files(run):
    config = read_json(run / "config.json")
    assert (config["classes"], config["device_count"]) == (["blue", "green", "red"], 2)
    assert (config["train"]["precision"], config["format_version"]) == ("float32", 1)

    splits = pd.read_csv(run / "splits.csv")
    wrong = (splits["label"] != splits["original_label"]).groupby(splits["split"]).mean()
    assert wrong.to_dict() == pytest.approx({"train": 0.1, "val": 0.1, "test": 0}, abs=1 / 24)
    assert wrong["test"] == 0 < wrong["val"]

    history = pd.read_json(run / "history.jsonl", lines=True)
    assert history["epoch"].tolist() == [1, 2, 3]
    assert (history[["seconds", "images_per_second", "loss"]] > 0).all(axis=None)

    predictions = pd.read_csv(run / "predictions.csv")
    columns = ["path", "prediction", "confidence", "p_blue", "p_green", "p_red", "label"]
    assert list(predictions) == columns
    assert predictions["path"].tolist() == splits.query("split == 'test'")["path"].tolist()
    test = read_json(run / "metrics.json")["test"]
    assert test["accuracy"] == (predictions["prediction"] == predictions["label"]).mean() > 0.9


def test_evaluate_restores_the_same_figures(run, tmp_path):
    assert main(["evaluate", str(run), "--out", str(tmp_path / "again")]) == 0
    for name in ("metrics.json", "predictions.csv"):
        assert (tmp_path / "again" / name).read_text() == (run / name).read_text()


def test_the_runs_own_data_is_recognised_after_a_move(run, data, flags, tmp_path):
    moved = shutil.copytree(data, tmp_path / "moved")
    assert jaxpath.evaluate(run, moved)["test"] == read_json(run / "metrics.json")["test"]
    as_in_training = {"data.skip_unreadable": "false"}
    assert jaxpath.evaluate(run, moved, overrides=as_in_training)["test"]["n"] == 60
    assert main([*flags, "--data", str(moved), "--workdir", str(run)]) == 0


def test_a_table_of_slide_labels_may_move_too(toy_folder, flags, tmp_path):
    def train(home):
        places = ["--data", home / "tiles", f"--config.data.slide_labels={home / 'slides.csv'}"]
        return main([*flags, *map(str, places), "--workdir", str(home / "run")])

    for seed in range(10):
        toy_folder(tmp_path / "a/tiles", 30, seed, [f"{name}{seed}" for name in "rgb"])
    lines = [f"{name}{seed},{name}" for name in "rgb" for seed in range(10)]
    (tmp_path / "a/slides.csv").write_text("\n".join(["slide,label", *lines]))
    assert train(tmp_path / "a") == 0
    (tmp_path / "a/run/metrics.json").unlink()
    assert train((tmp_path / "a").rename(tmp_path / "b")) == 0


def test_other_data_is_matched_by_class_name(run, toy_folder, tmp_path):
    before = (run / "metrics.json").read_text()
    other = toy_folder(tmp_path / "other", 30, seed=1, names=("red", "green", None))
    assert main(["evaluate", str(run), "--data", str(other)]) == 0
    (results,) = run.glob("evaluations/other-*")
    test = read_json(results / "metrics.json")["test"]
    assert (test["n"], test["per_class"]["blue"]["n"]) == (20, 0) and test["accuracy"] > 0.9
    assert (run / "metrics.json").read_text() == before
    jaxpath.evaluate(run, toy_folder(tmp_path / "second site/other", 30, seed=2))
    assert len(list(run.glob("evaluations/other-*"))) == 2


def test_other_data_that_holds_training_tiles_is_a_leak(run, data, toy_folder, tmp_path):
    grown = toy_folder(shutil.copytree(data, tmp_path / "grown"), 30, seed=1)
    metrics = jaxpath.evaluate(run, grown)
    assert (metrics["test"]["n"], metrics["test_leak_free"]["n"]) == (330, 60 + 30)
    assert "240 copied tiles" in metrics["leaks"][0]["message"]


def test_predict_repeats_the_evaluation(run, data, tmp_path):
    expected = pd.read_csv(run / "predictions.csv").set_index("path")
    inputs = [str(data / "red"), *expected.query("label != 'red'").index]
    assert main(["predict", str(run), *inputs, "--out", str(tmp_path / "out.csv")]) == 0
    table = pd.read_csv(tmp_path / "out.csv").set_index("path")
    assert len(table) == 100 + 40
    np.testing.assert_allclose(table.loc[expected.index, "p_red"], expected["p_red"], atol=1e-5)


def test_predict_reads_named_columns_and_takes_no_slide_for_a_label(run, toy_folder, tmp_path):
    slides = toy_folder(tmp_path / "slides", 6, names=("slide 1", "slide 2", "slide 3"))
    assert "label" not in jaxpath.predict(run, slides)
    (tmp_path / "list.csv").write_text("picture,label\nslides/slide 1/0_0.png,red\n")
    table = jaxpath.predict(run, tmp_path / "list.csv", overrides={"data.columns.path": "picture"})
    assert table[["prediction", "label"]].values.tolist() == [["red", "red"]]
    with pytest.raises(jaxpath.UserError, match="training only"):
        jaxpath.predict(run, slides, overrides={"data.image_size": 64})


def test_a_finished_run_is_left_as_it_is(run, data, flags):
    before = contents(run)
    assert main([*flags, "--data", str(data), "--workdir", str(run)]) == 0
    assert contents(run) == before


def test_an_evaluation_midway_does_not_end_the_run(run, original_run, data, flags):
    shutil.rmtree(newest_checkpoint(run))
    assert jaxpath.evaluate(run)["epoch"] == 2
    assert main([*flags, "--data", str(data), "--workdir", str(run)]) == 0
    assert read_json(run / "metrics.json") == read_json(original_run / "metrics.json")


def test_mistakes_start_no_run(refused, data, flags, tmp_path):
    train = [*flags, "--data", data, "--workdir", tmp_path / "new"]
    assert "nowhere" in refused(*train, "--data", tmp_path / "nowhere")
    assert "'train.epochs'" in refused(*train, "--config.train.epocs=2")
    assert "nowhere.py" in refused(*train, "--config", "nowhere.py")
    assert "one of sgd" in refused(*train, "--config.train.optimizer=sgdm")
    assert "data.image_size" in refused(*train, "--config.model.name=densenet121")
    assert "nowhere" in refused(*train, "--config.model.weights=nowhere.safetensors")
    no_validation = ["--config.data.split.val_share=0", "--config.train.select=validation"]
    assert "no validation tiles" in refused(*train, *no_validation)
    assert "--data" in refused("--workdir", tmp_path / "new")
    assert "--data" in refused("--config", "demo", "--data", "", "--workdir", tmp_path / "new")
    assert "'evaluate'" in refused("evalute", tmp_path / "new")
    assert "does not exist" in refused("evaluate", tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_mistakes_overwrite_nothing(refused, run, data, flags, toy_folder, tmp_path):
    other = toy_folder(tmp_path / "other", 30, seed=1, names=("red", "green", "violet"))
    relabelled = shutil.copytree(data, tmp_path / "relabelled")
    (relabelled / "red/0_0.png").rename(relabelled / "blue/0_0.png")
    (tmp_path / "labels.csv").write_text("path,label\nother/red/1_0.png,red\n")
    reviewed = pd.read_csv(run / "predictions.csv").assign(note="looked at")
    reviewed.to_csv(tmp_path / "predictions.csv", index=False)
    copy = shutil.copy(run / "predictions.csv", tmp_path / "copy.csv")
    before = contents(tmp_path)

    train = [*flags, "--data", data, "--workdir", run]
    assert "train.epochs: 3 there, 4 now" in refused(*train, "--config.train.epochs=4")
    assert "method.name" in refused(*train, "--config.method.name=cljr")
    assert "--workdir" in refused(*train, "--data", other)
    assert "--workdir" in refused(*train, "--data", relabelled)
    assert "not a run folder" in refused(*train, "--workdir", other)
    assert "'violet'" in refused("evaluate", run, "--data", other)
    assert "would be lost" in refused("evaluate", run, "--data", data, "--out", run)
    assert "nowhere.png" in refused("predict", run, "nowhere.png", "--out", tmp_path / "out.csv")
    assert "--out" in refused("predict", run, other, "--out", tmp_path / "labels.csv")
    assert "--out" in refused("predict", run, other, "--out", run)
    assert "--out" in refused("predict", run, other, "--out", tmp_path)
    assert "--out" in refused("evaluate", run, "--out", tmp_path)
    assert "--out" in refused("predict", run, other / "red/1_0.png", "--out", copy)
    assert "inputs" in refused("predict", run, copy, "--out", copy)
    assert contents(tmp_path) == before


def test_a_damaged_run_is_explained_or_mended(refused, run, original_run, data, flags, capsys):
    train = [*flags, "--data", str(data), "--workdir", str(run)]
    for path in newest_checkpoint(run).rglob("d/*"):
        path.write_bytes(b"cut short")
    assert main(train) == 0
    assert "Falling back" in capsys.readouterr().err
    assert jaxpath.load(run).selected.epoch == 3
    assert read_json(run / "metrics.json") == read_json(original_run / "metrics.json")
    (run / "splits.csv").unlink()
    assert "splits.csv" in refused(*train)


def test_two_jobs_cannot_train_in_one_folder(refused, run, data, flags):
    (run / "metrics.json").unlink()
    with filelock.FileLock(run / ".lock"):
        assert "Another job" in refused(*flags, "--data", data, "--workdir", run)
        assert "--out" in refused("evaluate", run)


def test_a_newer_format_is_refused(refused, run):
    (run / "config.json").write_text(json.dumps({"format_version": 2}))
    assert "Upgrade jaxpath" in refused("evaluate", run)


def test_data_smaller_than_a_batch_trains(toy_folder, toy_settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    overrides = toy_settings | {"train.epochs": 2}
    run = jaxpath.train(data=toy_folder(tmp_path / "few", 9), overrides=overrides)
    assert run.folder.absolute() == tmp_path / "runs/few"
    assert np.isfinite(run.predict(tmp_path / "few")["confidence"]).sum() == 9


def test_a_leak_in_given_splits_reaches_the_results(data, flags, tmp_path, capsys):
    paths = sorted(data.rglob("*.png"))[::3]
    table = pd.DataFrame({"path": paths, "label": [path.parent.name for path in paths]})
    table["split"] = np.where(table.index % 5, "train", "test")
    table["patient"] = np.where(table.index < 10, "both sides", table.index.astype(str))
    table.to_csv(tmp_path / "given.csv", index=False)
    assert main([*flags, "--data", f"{tmp_path}/given.csv", "--workdir", f"{tmp_path}/run"]) == 0

    printed = capsys.readouterr()
    assert printed.err.index("both sides") < printed.err.index("Epoch 1/3")
    assert "On the 18 leak-free test tiles" in printed.out
    metrics = read_json(tmp_path / "run/metrics.json")
    assert (metrics["test"]["n"], metrics["test_leak_free"]["n"]) == (20, 18)
    assert "both sides" in metrics["leaks"][0]["message"]


def test_check_reports_on_a_folder(data, tmp_path):
    assert main(["check", str(data), "--out", str(tmp_path)]) == 0
    assert read_json(tmp_path / "check.json")["classes"] == {"blue": 100, "green": 100, "red": 100}
