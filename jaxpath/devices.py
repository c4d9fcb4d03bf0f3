"""Running one function on one device (`jax.jit`) or on several (`jax.pmap`).

Nothing else in the package knows how many devices there are.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np

from jaxpath.batch_axis import BATCH_AXIS, on_one_device

Tree = TypeVar("Tree")


@dataclasses.dataclass(frozen=True)
class Devices:
    members: tuple[Any, ...] = dataclasses.field(default_factory=lambda: tuple(jax.local_devices()))

    @property
    def count(self) -> int:
        return len(self.members)

    @property
    def on_accelerator(self) -> bool:
        return self.members[0].platform != "cpu"

    @property
    def inference_batch_size(self) -> int:
        """A CPU is quickest on batches that stay in its cache."""
        return (256 if self.on_accelerator else 32) * self.count

    def __str__(self) -> str:
        return f"{self.count} x {self.members[0].device_kind}"

    def padded_size(self, batch_size: int, parts: int = 1) -> int:
        """The fewest rows that hold a global batch and divide into `parts` on every device."""
        return batch_size + -batch_size % (self.count * parts)

    def compile(self, function: Callable[..., Any], *, donate: bool = False) -> Callable[..., Any]:
        """Compile `function(replicated, sharded, common)` with the batch axis bound.

        Its arguments are a tree from `replicate`, which `donate` lets it overwrite, a tree from
        `shard`, and a small host tree that every device gets whole.
        """
        donated = (0,) if donate else ()
        if self.count == 1:
            return jax.jit(on_one_device(function), donate_argnums=donated)
        return jax.pmap(
            function, BATCH_AXIS, in_axes=(0, 0, None), donate_argnums=donated, devices=self.members
        )

    def replicate(self, tree: Tree) -> Tree:
        """Give each device its own copy of a tree."""
        copies = () if self.count == 1 else (self.count,)
        return self._put(
            jax.tree.map(lambda leaf: np.tile(leaf, (*copies, *[1] * np.ndim(leaf))), tree)
        )

    def unreplicate(self, tree: Tree) -> Tree:
        """A NumPy copy of a tree that is the same on every device."""
        if self.count > 1:
            tree = jax.tree.map(lambda leaf: leaf.addressable_data(0), tree)
        return jax.tree.map(
            lambda leaf: np.array(leaf if self.count == 1 else leaf[0]), jax.device_get(tree)
        )

    def shard(self, tree: Tree) -> Tree:
        """Deal the rows of a batch among the devices."""
        if self.count > 1:
            tree = jax.tree.map(lambda leaf: leaf.reshape(self.count, -1, *leaf.shape[1:]), tree)
        return self._put(tree)

    def unshard(self, rows: jax.Array) -> np.ndarray:
        """Per-row results, back on the host as one batch."""
        return np.asarray(rows) if self.count == 1 else np.concatenate(np.asarray(rows))

    def _put(self, tree: Tree) -> Tree:
        if self.count == 1:
            return jax.device_put(tree, self.members[0])
        mesh = jax.sharding.Mesh(np.array(self.members), (BATCH_AXIS,))
        return jax.device_put(tree, jax.NamedSharding(mesh, jax.P(BATCH_AXIS)))


def one_behind(results: Iterable[Tree]) -> Iterator[Tree]:
    """Yield each result only once the next is queued, so that reading it never idles a device."""
    waiting: list[Tree] = []
    for result in results:
        yield from waiting
        waiting = [result]
    yield from waiting
