"""The bundled configs, run as a user runs them."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import jaxpath
from jaxpath.config.files import bundled_sweeps, load_sweep

LAUNCH = [sys.executable, str(Path(__file__).parents[1] / "launch.py")]


def launch(*words):
    return subprocess.Popen(
        [*LAUNCH, *map(str, words)], env=os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    )


@pytest.mark.exhaustive
def test_the_demo_learns_and_a_killed_demo_ends_the_same(tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert launch("--config", "demo", "--workdir", whole).wait() == 0
    assert json.loads((whole / "metrics.json").read_text())["test"]["accuracy"] >= 0.85

    with launch("--config", "demo", "--workdir", broken) as process:
        while process.poll() is None and not any(broken.glob("checkpoints/*[0-9]/")):
            time.sleep(0.05)
        process.kill()
    assert not (broken / "metrics.json").exists()
    assert launch("--config", "demo", "--workdir", broken).wait() == 0
    assert (broken / "predictions.csv").read_text() == (whole / "predictions.csv").read_text()


@pytest.mark.slow
def test_the_paper_config_trains_densenet_on_real_tiles(real_data, tmp_path):
    shrunken = {"train.epochs": 1, "train.batch_size": 8, "data.limit": 16, "data.eval_limit": 16}
    flags = [f"--config.{key}={value}" for key, value in shrunken.items()]
    run = tmp_path / "run"
    words = ["--config", "pcam_noise40", "--data", real_data / "pcam", "--workdir", run, *flags]
    assert launch(*words).wait() == 0
    assert json.loads((run / "metrics.json").read_text())["test"]["n"] == 16
    assert (run / "figures/grad_cam.pdf").exists()


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "name", [n for n in bundled_sweeps() if n.startswith(("cljr", "mixmae", "svcmc"))]
)
def test_a_shrunken_cell_of_each_paper_table_runs(name, toy_settings_for, toy_folder, tmp_path):
    """The last cell of the first seed, with its own method and variant, on the toy backbones."""
    data = toy_folder(tmp_path / "tiles", 60)
    plan = {"data": data, "workdir": tmp_path / "runs", "seeds": [1]}
    config, grid = load_sweep(name)
    method = list(grid.axes.get("method.name", [config.method.name]))[-1]
    shrunken = toy_settings_for(method) | {"data.magnification": 0, "train.epochs": 2}
    shrunken |= {"pretrain.view_size": 0, "pretrain.accumulation": 1, "train.accumulation": 1}
    shrunken.pop("method.sobel", None)
    last = jaxpath.sweep(name, overrides=shrunken, list_only=True, **plan)[-1]
    jaxpath.sweep(name, overrides=shrunken, index=[last.index], **plan)
    assert len(jaxpath.compare(tmp_path / "runs").table) == 1
    assert jaxpath.load(last.folder).metrics["test"]["n"] in (6, 12)  # A tenth or a fifth.
