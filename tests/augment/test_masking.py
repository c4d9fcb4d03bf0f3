import jax
import numpy as np
import pytest
import scipy.ndimage
import scipy.stats

from jaxpath.augment.masking import block_mask, scattered_mask
from jaxpath.augment.mixing import mixup
from jaxpath.devices import Devices

KEYS = jax.random.split(jax.random.key(0), 600)


def test_scattered_masks_part_the_patches_evenly():
    kept, hidden = jax.vmap(lambda key: scattered_mask(key, 16, 12))(KEYS)
    assert (np.sort(np.hstack([kept, hidden])) == np.arange(16)).all() and hidden.shape[1] == 12
    np.testing.assert_allclose(np.bincount(hidden.ravel()) / len(KEYS), 0.75, atol=0.06)


@pytest.mark.parametrize(("grid", "most"), [(14, 75), (8, 25), (2, 1)])
def test_block_masks_are_a_few_blocks_within_the_budget(grid, most):
    hidden = np.asarray(jax.jit(jax.vmap(lambda key: block_mask(key, grid, most)))(KEYS))
    counts = hidden.sum(1)
    assert counts.min() >= 1 and counts.max() <= most and counts.mean() > 0.9 * most
    assert np.mean([scipy.ndimage.label(each.reshape(grid, grid))[1] for each in hidden]) < 3


@pytest.mark.parametrize("count", [1, 2])
def test_mixup_blends_each_real_tile_with_another_by_a_beta_weight(count):
    devices, real = Devices(tuple(jax.devices()[:count])), 299
    images = np.eye(300, dtype=np.float32)[:, None, None]
    batch = devices.shard((np.arange(300), images, np.arange(300) < real))
    mix = devices.compile(
        lambda _, batch, __: mixup(jax.vmap(jax.random.key)(batch[0]), *batch[1:], alpha=2.0)
    )
    mixed = np.reshape(mix(devices.replicate(np.zeros(1)), batch, None), (300, 300))[:real]
    own = mixed.diagonal()
    np.testing.assert_allclose(mixed[np.arange(real), (np.arange(real) + 1) % real], 1 - own, 1e-6)
    np.testing.assert_allclose(mixed.sum(1), 1, 1e-6)
    assert scipy.stats.kstest(own, scipy.stats.beta(2, 2).cdf).pvalue > 0.001
