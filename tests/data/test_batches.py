import numpy as np
import pytest

from jaxpath.data.batches import epoch_batches, prefetched


@pytest.mark.parametrize("seed", range(20))
def test_an_epoch_holds_each_tile_once_in_batches_of_one_shape(toy_tiles, seed):
    rng = np.random.default_rng(seed)
    count, batch_size = int(rng.integers(1, 90)), int(rng.integers(2, 20))
    tiles, order = toy_tiles(count), rng.permutation(count)
    streams = {"all": order, "none": order[:0]}
    with prefetched(
        epoch_batches(tiles, streams, batch_size, range(batch_size + 1)), dict
    ) as iterator:
        steps = list(iterator)

    batches = [step["all"] for step in steps]
    np.testing.assert_array_equal(np.concatenate([b.index[b.mask] for b in batches]), order)
    sizes = [batch.mask.sum() for batch in batches]
    assert len(sizes) == -(-count // batch_size) and max(sizes) - min(sizes) <= 1
    for batch in batches:
        assert batch.image.shape == (batch_size + 1, 8, 8, 3)
        np.testing.assert_array_equal(batch.image, tiles.store[batch.index])
        np.testing.assert_array_equal(batch.label, tiles.labels[batch.index])
    assert not any(step["none"].mask.any() for step in steps)


def test_empty_streams_make_an_empty_epoch(toy_tiles):
    with prefetched(
        epoch_batches(toy_tiles(3), {"none": np.arange(0)}, 4, range(4)), dict
    ) as iterator:
        assert not list(iterator)
