"""Decoded tiles with their labels: what training and evaluation read."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int, Int32, UInt8
from numpy.typing import ArrayLike


@dataclasses.dataclass(frozen=True, eq=False)
class Tiles:
    """Some of the tiles in a store.

    Attributes:
        store: Every decoded tile of the data set, usually memory-mapped.
        store_rows: Where each of these tiles is in `store`.
        labels: Class indices, -1 for unlabelled. They include any injected noise.
        paths: The names that the user knows the tiles by.
        before_review: The earlier label where a reviewer has settled one, else -1.
    """

    store: UInt8[np.ndarray, "stored h w channels"]
    store_rows: Int[np.ndarray, " n"]
    labels: Int32[np.ndarray, " n"]
    paths: Sequence[str]
    before_review: Int32[np.ndarray, " n"]

    @classmethod
    def from_arrays(cls, images: UInt8[np.ndarray, "n h w channels"], labels: ArrayLike) -> "Tiles":
        """Tiles held in memory, named by their positions."""
        rows = np.arange(len(images))
        tiles = cls.unlabelled(images, rows, [str(row) for row in rows])
        return dataclasses.replace(tiles, labels=np.asarray(labels, np.int32))

    @classmethod
    def unlabelled(
        cls,
        store: UInt8[np.ndarray, "stored h w channels"],
        store_rows: Int[np.ndarray, " n"],
        paths: Sequence[str],
    ) -> "Tiles":
        none = np.full(len(store_rows), -1, np.int32)
        return cls(store, store_rows, none, paths, none)

    @property
    def trusted(self) -> Bool[np.ndarray, " n"]:
        return self.before_review >= 0

    def __len__(self) -> int:
        return len(self.store_rows)

    def without_labels(self) -> "Tiles":
        return self.unlabelled(self.store, self.store_rows, self.paths)

    def sample(self, most: int) -> "Tiles":
        """At most so many of the tiles, always the same ones, in a shuffled order."""
        return self.take(np.random.default_rng(0).choice(len(self), min(most, len(self)), False))

    def take(self, positions: Int[np.ndarray, " k"]) -> "Tiles":
        paths = [self.paths[position] for position in positions.tolist()]
        rows, labels = self.store_rows[positions], self.labels[positions]
        return Tiles(self.store, rows, labels, paths, self.before_review[positions])

    def images(self, positions: Int[np.ndarray, " k"]) -> UInt8[np.ndarray, "k h w channels"]:
        """A copy of the pixels at `positions`. Any thread may call it."""
        return self.store.take(self.store_rows[positions], axis=0)
