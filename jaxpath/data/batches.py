"""Batches of one fixed shape, gathered from the decoded store and prefetched by Grain."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeVar

import grain
import numpy as np
from jaxtyping import Array, Bool, Int, UInt8

from jaxpath.data.tiles import Tiles

Element = TypeVar("Element")

PREFETCHED_BATCHES = 4


class Batch(NamedTuple):
    """Tiles and what is known of them.

    Attributes:
        index: A tile's place in its split.
        mask: False on the rows that only pad.
        trusted: True where a reviewer has settled the label.
    """

    image: UInt8[Array, "batch height width channels"]
    label: Int[Array, "batch"]
    index: Int[Array, "batch"]  # type: ignore[assignment]
    mask: Bool[Array, "batch"]
    trusted: Bool[Array, "batch"]


def gather_batch(tiles: Tiles, positions: Int[np.ndarray, "tiles"], rows: int) -> Batch:
    """The tiles at `positions`, padded to `rows` rows and still on the host."""
    index = np.pad(positions, (0, rows - len(positions))).astype(np.int32)
    mask = np.arange(rows) < len(positions)
    trusted = tiles.before_review[index] >= 0
    return Batch._make([tiles.images(index), tiles.labels[index], index, mask, trusted])


def epoch_batches(
    tiles: Tiles, streams: Mapping[str, Int[np.ndarray, "_"]], batch_size: int, rows: int
) -> grain.MapDataset[dict[str, Batch]]:
    """One element a step, holding a batch from each stream of tile positions.

    A stream is spread evenly over the steps. A last batch of a tile or two would instead take a
    full-sized step on a poor gradient and wreck the BatchNorm statistics just before evaluation.
    """
    steps = math.ceil(max(map(len, streams.values())) / batch_size)
    if not steps:
        return grain.MapDataset.source([])
    parts = {name: np.array_split(order, steps) for name, order in streams.items()}
    return grain.MapDataset.range(steps).map(
        lambda step: {name: gather_batch(tiles, parts[name][step], rows) for name in parts}
    )


def image_chunks(
    tiles: Tiles, size: int
) -> Iterator[UInt8[np.ndarray, "chunk height width channels"]]:
    """Every tile once, in order, at most `size` at a time."""
    for start in range(0, len(tiles), size):
        yield tiles.images(np.arange(start, min(start + size, len(tiles))))


def prefetched(
    dataset: grain.MapDataset[Element], place: Callable[[Element], Element]
) -> contextlib.closing[grain.DatasetIterator[Element]]:
    """Iterate while a thread gathers the next elements and `place` puts them on the devices."""
    options = grain.ReadOptions(num_threads=1, prefetch_buffer_size=PREFETCHED_BATCHES)
    return contextlib.closing(iter(dataset.map(place).to_iter_dataset(options)))
