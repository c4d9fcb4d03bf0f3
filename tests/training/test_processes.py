"""Jobs of two processes on this machine's loopback address, and jobs that are killed."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pandas as pd
import pytest

import jaxpath
from jaxpath import cluster, devices
from jaxpath.errors import UserError
from jaxpath.training.checkpoints import _newest_whole, _Stored

# The command line, with the toy backbones, a checkpoint at every chance, and no report.
PROGRAM = """
import sys
import jax
from jaxpath.cli.main import main
from jaxpath.models import backbones, resnet, vit
from jaxpath.training import loop
from jaxpath.workflows import reporting

jax.config.update("jax_disable_most_optimizations", True)
backbones.BACKBONES["resnet_toy"] = backbones.Architecture(resnet.ResNet((1,), width=16), None)
backbones.BACKBONES["vit_toy"] = backbones.Architecture(vit.ViT(16, 1, 2), None)
loop.SECONDS_BETWEEN_SAVES = loop.SECONDS_WITHIN_AN_EPOCH = 0
reporting.report = lambda *_: None
sys.exit(main())
"""


def start(words, devices=1, **options):
    cache = jax.config.jax_compilation_cache_dir
    settings = {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_COMPILATION_CACHE_DIR": cache}
    command = [sys.executable, "-c", PROGRAM, *map(str, words)]
    return subprocess.Popen(command, env=os.environ | settings, **options)


def start_pair(words, **options):
    with socket.create_server(("127.0.0.1", 0)) as free:
        flags = ["--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--processes", 2]
    return [start([*words, *flags, "--process-id", own], 2, **options) for own in (0, 1)]


def statuses(processes, timeout=240):
    try:
        return [process.wait(timeout) for process in processes]
    finally:
        for process in processes:
            process.kill()


def wait_for(condition, process):
    while process.poll() is None and not condition():
        time.sleep(0.002)


def stored(folder):
    return _newest_whole(folder / "checkpoints", _Stored.checkpoint)


@pytest.fixture
def command(toy_settings_for, toy_folder, tmp_path):
    """Training on some tiles, with 37 to test."""

    def words(method, tiles, **settings):
        for split, count, seed in (("train", tiles, 0), ("val", 12, 1), ("test", 37, 2)):
            toy_folder(tmp_path / "tiles" / split, count, seed)
        flags = (f"--config.{k}={v}" for k, v in (toy_settings_for(method) | settings).items())
        return [*flags, "--data", tmp_path / "tiles", "--workdir"]

    return words


@pytest.mark.parametrize(
    "method",
    [
        pytest.param("cljr", marks=pytest.mark.slow),
        *(
            pytest.param(name, marks=pytest.mark.exhaustive)
            for name in ("mixmae", "svcmc", "dividemix")
        ),
    ],
)
def test_two_processes_equal_one(command, method, tmp_path):
    """Each epoch is one step, with a row of padding. SGD's momentum holds the gradients."""
    is_pretrained = method in ("mixmae", "svcmc")
    lengths = {"pretrain.epochs": 1, "train.epochs": 1} if is_pretrained else {"train.epochs": 2}
    words, one, two = command(method, 15, **lengths), tmp_path / "one", tmp_path / "two"
    assert statuses([start([*words, one])]) + statuses(start_pair([*words, two])) == [0] * 3

    assert json.loads((two / "config.json").read_text())["device_count"] == 4
    worst = 0
    for saved in one.glob("checkpoints/[0-9]*"):
        first, second = (
            _Stored(run / "checkpoints" / saved.name).checkpoint() for run in (one, two)
        )
        gaps = jax.tree.map(lambda a, b: np.abs(1.0 * a - b).max(), first.state, second.state)
        gaps = jax.tree.leaves(gaps)
        gaps += [
            abs(a["loss"] - b["loss"]) for a, b in zip(first.history, second.history, strict=True)
        ]
        worst = max(worst, *gaps)
    print(f"{method}: the losses, gradients and states differ by at most {worst:.1e}")
    assert 0 < worst < 1e-5
    expected, found = (pd.read_csv(run / "predictions.csv") for run in (one, two))
    assert found["path"].nunique() == len(found) == jaxpath.load(two).metrics["test"]["n"] == 37
    pd.testing.assert_frame_equal(found, expected, atol=1e-5)
    assert len((two / "history.jsonl").read_text().splitlines()) == 2


@pytest.mark.exhaustive
def test_two_processes_predict_and_audit_as_one(command, tmp_path):
    run, tiles = tmp_path / "run", tmp_path / "tiles"
    assert statuses([start([*command("standard", 150), run])]) == [0]
    for words, table in (
        (["predict", run, tiles], "predictions.csv"),
        (
            ["audit", tiles, f"--config.model.weights={run}", "--config.data.image_size=8"],
            "label_issues.csv",
        ),
    ):
        jobs = [
            start([*words, "--out", tmp_path / "one"]),
            *start_pair([*words, "--out", tmp_path / "two"]),
        ]
        assert statuses(jobs) == [0] * 3
        one, two = (
            pd.read_csv(tmp_path / name / table, index_col="path") for name in ("one", "two")
        )
        pd.testing.assert_frame_equal(two, one, atol=1e-4, check_like=True)


@pytest.mark.exhaustive
def test_when_one_process_stops_so_does_the_other_and_a_restart_resumes(command, tmp_path):
    words, run = command("standard", 600, **{"train.epochs": 8}), tmp_path / "run"
    assert statuses(start_pair([*words, tmp_path / "whole"])) == [0, 0]
    for victim, number in ((1, signal.SIGTERM), (1, signal.SIGKILL), (0, signal.SIGKILL)):
        before, pair = set(run.glob("checkpoints/*[0-9]")), start_pair([*words, run])
        wait_for(lambda old=before: set(run.glob("checkpoints/*[0-9]")) - old, pair[0])
        pair[victim].send_signal(number)
        started, ends = time.monotonic(), statuses(pair, 2 * cluster.SECONDS_TO_MISS_A_PEER)
        print(f"{number.name} to {victim}: {ends} after {time.monotonic() - started:.1f} s")
        assert ends == [143, 143] if number == signal.SIGTERM else all(ends)
    assert statuses(start_pair([*words, run])) == [0, 0]
    jax.tree.map(np.testing.assert_array_equal, stored(run).state, stored(tmp_path / "whole").state)


@pytest.mark.parametrize(
    "kills",
    [pytest.param(3, marks=pytest.mark.slow), pytest.param(30, marks=pytest.mark.exhaustive)],
)
def test_killed_runs_end_bit_for_bit_as_an_unbroken_one(command, assert_same_run, kills, tmp_path):
    words, whole = command("cljr", 48, **{"train.epochs": 4}), tmp_path / "whole"
    assert statuses([start([*words, whole])]) == [0]
    rng, killed, runs, during_saves = np.random.default_rng(0), 0, 0, 0
    while killed < kills:
        run, runs = tmp_path / f"run{runs}", runs + 1
        while True:
            before, process = set(run.glob("**/checkpoints/*")), start([*words, run])
            moment = rng.choice(["folder", "save", "save", "save"]) if not before else "save"
            wanted, delay = 1 + rng.integers(3), rng.exponential(0.15)
            seen = set()

            def has_come(run=run, moment=moment, before=before, seen=seen, wanted=wanted):
                seen |= {
                    path.name.partition(".")[0] for path in set(run.glob("checkpoints/*")) - before
                }
                return run.exists() if moment == "folder" else len(seen) >= wanted

            if killed < kills:
                wait_for(has_come, process)
                time.sleep(delay)
                process.kill()
            if (status := process.wait()) == 0:
                break
            assert status == -signal.SIGKILL
            killed += 1
            during_saves += any(run.glob("checkpoints/*tmp*"))
        assert_same_run(stored(run), stored(whole))
        lines = (run / "history.jsonl").read_text().splitlines()
        assert list(map(json.loads, lines)) == stored(run).history
        assert (run / "predictions.csv").read_text() == (whole / "predictions.csv").read_text()
    print(f"{killed} kills in {runs} runs, {during_saves} of them during a save")


def test_a_cluster_is_joined_only_as_asked(monkeypatch):
    calls = []
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(
        jax.distributed, "initialize", lambda *args, **named: calls.append((args, named))
    )
    jaxpath.join_cluster("slurm")
    jaxpath.join_cluster(coordinator="127.0.0.1:1", processes=2, process_id=0)
    assert [named["cluster_detection_method"] for _, named in calls] == ["slurm", "deactivate"]
    assert calls[1][0] == (calls[1][1]["coordinator_bind_address"], 2, 0)
    for wrong in ({}, {"processes": 2}, {"coordinator": "host", "processes": 2, "process_id": 0}):
        with pytest.raises(UserError, match="--coordinator"):
            jaxpath.join_cluster(**wrong)
    assert len(calls) == 2


def test_an_unused_gpu_is_named(monkeypatch, tmp_path):
    warnings = []
    monkeypatch.setattr(devices, "DEVICE_FILES", tmp_path)
    monkeypatch.setattr(devices.logger, "warning", warnings.append)
    devices.Devices().announce()
    (tmp_path / "nvidia0").touch()
    devices.Devices().announce()
    assert len(warnings) == 1 and "JAX is using the CPU" in warnings[0]
