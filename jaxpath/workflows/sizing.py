"""The default recipe's image size, batch size and length, and the time that it will take.

The choices depend on the kind of device and not on its speed, so a command repeats its result.
"""

import math
import time
from typing import NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from jaxpath.data.prepare import PreparedData
from jaxpath.devices import Devices
from jaxpath.evaluation.stage_features import feature_reader
from jaxpath.progress import unreported
from jaxpath.workflows.starting_point import StartingPoint

SMALLEST_IMAGE = 64  # An ImageNet network shrinks its input 32-fold.
FEWEST_EPOCHS, MOST_EPOCHS = 2, 20
SMALLEST_BATCH, FEWEST_STEPS = 8, 16
STEP_COST = 3.8  # In forward passes. A rough guess, as is the next.
SECONDS_TO_COMPILE = 60


class Capacity(NamedTuple):
    """`pixels` is how many a run may train on, over all its epochs."""

    largest_image: int
    largest_batch: int
    pixels: float


CPU = Capacity(largest_image=128, largest_batch=32, pixels=30_000 * 96**2)
ACCELERATOR = Capacity(largest_image=224, largest_batch=128, pixels=1_000_000 * 224**2)


def capacity(devices: Devices) -> Capacity:
    if not devices.on_accelerator:
        return CPU
    return ACCELERATOR._replace(largest_batch=ACCELERATOR.largest_batch * devices.count)


def choose_sizes(tiles: int, image_size: int, capacity: Capacity) -> dict[str, int]:
    epochs = round(capacity.pixels / (tiles * image_size**2))
    batch_size = 2 ** round(math.log2(tiles / FEWEST_STEPS))
    return {
        "train.epochs": int(np.clip(epochs, FEWEST_EPOCHS, MOST_EPOCHS)),
        "train.batch_size": int(np.clip(batch_size, SMALLEST_BATCH, capacity.largest_batch)),
    }


def forecast(config: ConfigDict, data: PreparedData, start: StartingPoint, devices: Devices) -> str:
    """The sizes, and the run's time as scaled from that of a few forward passes."""
    train, val, test = (data.tiles(split) for split in ("train", "val", "test"))
    variables = start.variables(jax.random.key(config.seed))
    read = feature_reader(start.backbone, variables, train, devices, unreported)
    sample = np.arange(2 * devices.inference_batch_size) % len(train)
    read(sample[:1])  # This compiles what the audit will use.
    started = time.perf_counter()
    read(sample)
    seconds_a_tile = (time.perf_counter() - started) / len(sample)

    epochs = config.train.epochs
    passes = epochs * (STEP_COST + 1) * len(train) + (epochs + 1) * len(val) + 2 * len(test)
    minutes = math.ceil((passes * seconds_a_tile + SECONDS_TO_COMPILE) / 60)
    expected = f"{minutes} minutes" if minutes < 120 else f"{minutes / 60:.0f} hours"
    return (
        f"Images of {config.data.image_size} px, batches of {config.train.batch_size}, "
        f"{epochs} epoch{'s' * (epochs > 1)}. Expect about {expected}."
    )
