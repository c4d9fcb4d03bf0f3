"""The pictures that a pretraining phase draws of what it has learnt."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxpath.batch_axis import on_one_device
from jaxpath.data.batches import gather_batch
from jaxpath.data.tiles import Tiles
from jaxpath.methods.protocol import Model, Phase, Step
from jaxpath.training.checkpoints import Snapshot

TILES_SHOWN = 8


def illustrate(
    phase: Phase, snapshot: Snapshot, tiles: Tiles
) -> dict[str, Float[np.ndarray, "tiles side side channels"]]:
    """Rows of images by title, for a fixed sample of `tiles`; none if the phase draws nothing."""
    if phase.illustrate is None:
        return {}
    tiles = tiles.sample(TILES_SHOWN)
    batch = gather_batch(tiles, np.arange(len(tiles)), range(len(tiles)))
    step = Step({"train": batch}, {}, jnp.zeros(()), jax.random.key(0))
    models = {
        name: Model(phase.networks[name].module, variables)
        for name, variables in snapshot.networks.items()
    }
    return jax.device_get(jax.jit(on_one_device(phase.illustrate))(models, step))
