"""The memory and the traffic of one training step of each paper config, from its traced program.

    python -m benchmarks.step_costs

Nothing is run or downloaded. Activations are what the forward pass keeps for the gradient, before
the compiler fuses any away. Traffic is the size of what every device reduces or gathers.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.extend
import numpy as np

import jaxpath
from jaxpath.batch_axis import BATCH_AXIS
from jaxpath.data.batches import gather_batch
from jaxpath.data.tiles import Tiles
from jaxpath.devices import Devices
from jaxpath.methods.protocol import Model, Step
from jaxpath.training.loop import Trainer
from jaxpath.training.state import TrainState
from jaxpath.training.step import Clock, train_step
from jaxpath.workflows.assemble import build_trainer

CONFIGS = (
    *("pcam_noise40", "chaoyang", "lc25000_mixmae", "lung_mixmae"),
    *("breakhis_svcmc", "nct_crc_svcmc", "food101_svcmc"),
)
TRACED_DEVICES = 2


class Costs(NamedTuple):
    """In bytes, for the global batch, but for the number of `collectives`."""

    state: int
    activations: int
    traffic: int
    collectives: int


def step_costs(trainer: Trainer, position: int) -> Costs:
    state = TrainState.empty()
    for earlier in range(position + 1):
        state = trainer.enter(state, earlier)
        state, _ = trainer.runner(earlier).plan(
            state, sum(p.epochs for p in trainer.phases[:earlier])
        )
    phase = trainer.phases[position]
    feed = trainer.pretraining if phase.encoder else trainer.training
    batches = {
        "train": gather_batch(feed.tiles, np.arange(1), range(feed.batch_size // TRACED_DEVICES))
    }

    def pullback(params: dict[str, Any]) -> Any:
        def loss(params: dict[str, Any]) -> jax.Array:
            variables = {
                n: v | {"params": params.get(n, v["params"])} for n, v in state.variables.items()
            }
            models = {
                name: Model(phase.networks[name].module, variables[name]) for name in variables
            }
            inputs = jax.tree.map(jax.numpy.asarray, (batches, state.tables, 1.0))
            return phase.loss(models, Step._make([*inputs, jax.random.key(0)])).loss

        return jax.tree.leaves(jax.vjp(loss, params)[1])

    axis = [(BATCH_AXIS, TRACED_DEVICES)]
    params = {name: state.variables[name]["params"] for name in phase.optimizers}
    kept = jax.make_jaxpr(pullback, axis_env=axis)(params).out_avals
    clock = Clock(np.uint32(0), np.float32(1))
    step = jax.make_jaxpr(lambda *inputs: train_step(phase, 1, *inputs), axis_env=axis)
    sent = list(_collectives(step(state, batches, clock).jaxpr))
    weights = {leaf.shape for leaf in jax.tree.leaves(params)}
    activations = TRACED_DEVICES * _size([each for each in kept if each.shape not in weights])
    return Costs(_size(jax.tree.leaves(state)), activations, sum(sent), len(sent))


def _collectives(program: jax.extend.core.Jaxpr) -> Iterator[int]:
    for equation in program.eqns:
        if equation.primitive.name.startswith(("psum", "all_gather", "reduce_scatter")):
            yield _size([each.aval for each in equation.outvars])
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from _collectives(inner)


def _size(arrays: list[Any]) -> int:
    return sum(math.prod(each.shape) * each.dtype.itemsize for each in arrays)


def main() -> None:
    print("| Config | Phase | Batch | State, MB | Activations, GB | Traffic, MB | Collectives |")
    for name in CONFIGS:
        config = jaxpath.configure(name, {"model.weights": "", "train.precision": "bfloat16"})
        side = config.data.image_size
        tiles = Tiles.from_arrays(np.zeros((4, side, side, 3), np.uint8), np.arange(4) % 2)
        trainer = build_trainer(config, 2, tiles, tiles, Devices())
        position = 0 if config.pretrain.epochs else len(trainer.phases) - 1
        # An accelerator runs plain convolutions, and not the CPU's rewritings of them.
        with mock.patch("jax.default_backend", lambda: "gpu"):
            state, activations, traffic, count = step_costs(trainer, position)
        batch = (config.pretrain if config.pretrain.epochs else config.train).batch_size
        figures = f"{state / 1e6:,.0f} | {activations / 1e9:.1f} | {traffic / 1e6:.0f} | {count:,}"
        print(f"| `{name}` | {trainer.phases[position].name} | {batch} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
