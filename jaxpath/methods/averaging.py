"""A teacher that averages the student's recent weights, over a window that suits any run."""

from collections.abc import Mapping

import jax.numpy as jnp

from jaxpath.batch_axis import global_sum
from jaxpath.methods.protocol import Model, Network, Step, Task


def copy_of_student(task: Task) -> Network:
    return Network(task.classifier, init=lambda _, earlier: earlier["student"])


def averaged_teacher(
    models: Mapping[str, Model], step: Step, *, tiles: int, window: float, since: int = 0
) -> dict[str, Model]:
    """The window is a share of the time `since` an epoch, so it soon forgets the first weights."""
    stride = global_sum(step.batches["train"].mask) / tiles
    momentum = 1 - stride / jnp.maximum(window * (step.epoch - since), stride)
    return {"teacher": models["teacher"].follow(models["student"], momentum)}
