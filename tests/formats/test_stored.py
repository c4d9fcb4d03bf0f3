"""What each format version stored, which every later release must open.

A version's folder is never changed. Each holds 12 synthetic tiles; a CLJR run on them, stopped in
its second epoch; an export of that run in our layout; and `expected.csv`, that model's predictions.
`timm_export` is a small random ViT in timm's layout, with `timm_expected.csv`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxpath
from jaxpath.training import checkpoints
from jaxpath.workflows import export_folder, run_folder


@pytest.fixture(params=sorted(Path(__file__).parent.glob("v[0-9]*")), ids=lambda path: path.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))


def test_the_current_formats_are_stored():
    newest = max(each.FORMAT_VERSION for each in (checkpoints, export_folder, run_folder))
    assert (Path(__file__).parent / f"v{newest}").is_dir()


@pytest.mark.parametrize("name", ["run", "export", "timm_export"])
def test_it_predicts_as_it_did(stored, name):
    expected = pd.read_csv("timm_expected.csv" if name == "timm_export" else "expected.csv")
    pd.testing.assert_frame_equal(
        jaxpath.predict(name, "tiles"), expected, atol=1e-5, check_dtype=False
    )


def test_the_run_resumes(stored):
    run = jaxpath.load("run")
    assert (run.epochs_done, run.metrics) == (1, {})
    finished = jaxpath.train(run.config, data="tiles", workdir="run")
    assert finished.metrics["epoch"] == 2
    assert np.isfinite(pd.read_json("run/history.jsonl", lines=True)["loss"]).sum() == 2


@pytest.mark.parametrize(
    "pattern", ["run/config.json", "run/checkpoints/*/progress/*", "export/config.json"]
)
def test_a_newer_format_is_refused(stored, pattern):
    for path in Path().glob(pattern):
        content = json.loads(path.read_text())
        content.get("jaxpath", content)["format_version"] = 1000
        path.write_text(json.dumps(content))
    with pytest.raises(jaxpath.UserError, match="Upgrade jaxpath"):
        jaxpath.load(pattern.partition("/")[0])
