"""Batch normalisation over the real rows of the global batch, with PyTorch's constants."""

import math
from typing import NamedTuple, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jaxpath.batch_axis import BATCH_AXIS, global_sum

MOMENTUM = 0.1
EPSILON = 1e-5
# A share of the mean variance. A feature that is idle on a few training tiles may not be on others.
VARIANCE_FLOOR = 0.1

Mask: TypeAlias = Bool[Array, " batch"] | None
"""True on real rows and False on padding; None if every row is real."""

Activations: TypeAlias = Float[Array, "batch *positions channels"]


class Moments(NamedTuple):
    """A batch's mean and biased variance, over `size` values a channel."""

    mean: Float[Array, " channels"]
    variance: Float[Array, " channels"]
    size: Float[Array, ""]


def zero_padding(x: Activations, mask: Mask) -> Activations:
    return x if mask is None else jnp.where(jnp.expand_dims(mask, range(1, x.ndim)), x, 0)


def standardise(x: Activations, mask: Mask) -> tuple[Activations, Moments]:
    """Give each channel mean 0 and variance 1 over the real rows of every device.

    Padding comes out as 0. Scaled by statistics that ignore it, it could overflow in a deep
    network and turn the weights' gradients into NaN.
    """
    real = jnp.ones(len(x)) if mask is None else mask.astype(jnp.float32)
    count = global_sum(real) * math.prod(x.shape[1:-1])

    def average(values: Activations) -> Float[Array, " channels"]:
        total = values.reshape(-1, values.shape[-1]).sum(0)
        return jax.lax.psum(total, BATCH_AXIS) / jnp.maximum(count, 1)

    x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    mean = average(zero_padding(x, mask))
    centred = zero_padding(x - mean, mask)
    variance = average(centred**2)
    return centred * jax.lax.rsqrt(variance + EPSILON), Moments(mean, variance, count)


class BatchNorm(nn.Module):
    """Normalise the last axis. Training needs the batch axis bound; evaluation does not."""

    affine: bool = True
    dtype: DTypeLike = jnp.float32

    def __call__(self, x: Activations, mask: Mask, *, train: bool) -> Activations:
        return self.rescale(*standardise(x, mask)) if train else self.rescale(x, None)

    @nn.compact
    def rescale(self, x: Activations, moments: Moments | None) -> Activations:
        """The part of the layer that has variables.

        In training, `x` is already standardised and `moments` update the running statistics.
        In evaluation, `x` is raw and `moments` is None.
        """
        channels = x.shape[-1:]
        mean = self.variable("batch_stats", "mean", jnp.zeros, channels, jnp.float32)
        variance = self.variable("batch_stats", "var", jnp.ones, channels, jnp.float32)
        if moments is None:
            x = (x - mean.value) * jax.lax.rsqrt(variance.value + EPSILON)
        elif not self.is_initializing():
            # One value has no unbiased variance, so such a batch teaches nothing.
            rate = jnp.where(moments.size > 1, MOMENTUM, 0)
            unbiased = moments.variance * (moments.size / jnp.maximum(moments.size - 1, 1))
            mean.value += rate * (moments.mean - mean.value)
            variance.value += rate * (unbiased - variance.value)
        if self.affine:
            x = x * self.param("scale", nn.initializers.ones, channels)
            x = x + self.param("bias", nn.initializers.zeros, channels)
        return x.astype(self.dtype)


class Standardiser(nn.Module):
    """Standardise frozen features by the moments of all the training batches so far.

    BatchNorm's moving average would, after the few steps that few labels give, still be far from
    the statistics that the next layer was trained with.
    """

    @nn.compact
    def __call__(self, x: Activations, mask: Mask, *, train: bool) -> Activations:
        mean = self.variable("batch_stats", "mean", jnp.zeros, x.shape[-1:])
        variance = self.variable("batch_stats", "var", jnp.ones, x.shape[-1:])
        count = self.variable("batch_stats", "count", jnp.zeros, ())
        if train and not self.is_initializing():
            _, batch = standardise(x, mask)
            count.value += batch.size
            share, gap = batch.size / jnp.maximum(count.value, 1), batch.mean - mean.value
            mean.value += share * gap
            earlier = variance.value + share * gap**2
            variance.value = (1 - share) * earlier + share * batch.variance
        return (x - mean.value) * standardising_scale(variance.value)


def standardising_scale(variance: Float[Array, " channels"]) -> Float[Array, " channels"]:
    return jax.lax.rsqrt(variance + (VARIANCE_FLOOR * variance.mean() + EPSILON))
