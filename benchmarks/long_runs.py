"""Whether a run grows: its memory over many epochs, and its step with the size of its tables.

    python -m benchmarks.long_runs

CLJR, whose history has a row for each tile, trains the `tiny` backbone on random pixels.
"""

import dataclasses
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import psutil

import jaxpath
from jaxpath.data.tiles import Tiles
from jaxpath.devices import Devices
from jaxpath.process import keep_freed_memory
from jaxpath.training.history import HistoryWriter
from jaxpath.training.loop import Trainer
from jaxpath.training.state import TrainState
from jaxpath.workflows.assemble import build_trainer

CLASSES, STORED, STEPS, REPEATS, EPOCHS = 9, 10_000, 40, 7, 200
IMAGES = np.random.default_rng(0).integers(256, size=(STORED, 32, 32, 3), dtype=np.uint8)


def trainer_for(count: int, **settings: Any) -> Trainer:
    positions = np.arange(count)
    tiles = Tiles.from_arrays(IMAGES, np.arange(STORED) % CLASSES).take(positions % STORED)
    config = jaxpath.configure("demo", {"data.image_size": 32, **settings})
    return build_trainer(config, CLASSES, tiles, tiles.sample(32), Devices())


def step_times() -> None:
    """The sizes alternate, and each stretch of steps includes moving the state in and out."""
    runs, seconds = {}, dict[int, list[float]]()
    for count in (10_000, 1_000_000):
        trainer = trainer_for(count)
        runner, state = trainer.runner(1), trainer.enter(trainer.enter(TrainState.empty(), 0), 1)
        state, midway = runner.plan(state, trainer.phases[0].epochs)
        order = midway.streams["train"][: STEPS * trainer.training.batch_size]
        runs[count] = runner, state, dataclasses.replace(midway, streams={"train": order})
    for _ in range(1 + REPEATS):
        for count, (runner, state, midway) in runs.items():
            started = time.perf_counter()
            runner.take_steps(state, midway, epoch=8)
            seconds.setdefault(count, []).append((time.perf_counter() - started) / STEPS)
    for count, times in seconds.items():
        print(f"{count:,} tiles: {1000 * statistics.median(times[1:]):.1f} ms a step")


def memory() -> None:
    resident, write = [], HistoryWriter.write

    def write_and_measure(*args: Any) -> None:
        write(*args)
        resident.append(psutil.Process().memory_info().rss)

    trainer = trainer_for(64, **{"train.epochs": EPOCHS, "method.warmup_share": 0.02})
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("jaxpath.training.loop.SECONDS_BETWEEN_SAVES", 0),
        mock.patch.object(HistoryWriter, "write", write_and_measure),
    ):
        trainer.fit(Path(folder))
    for epoch in (20, 50, 100, 150, EPOCHS):
        print(f"Epoch {epoch}: {resident[epoch - 1] / 1e6:.0f} MB")


if __name__ == "__main__":
    keep_freed_memory()
    memory()
    step_times()
