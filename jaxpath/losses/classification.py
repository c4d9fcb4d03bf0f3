"""Losses on class predictions, one value a tile. Equation numbers are the CLJR paper's."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int


def cross_entropy(
    logits: Float[Array, "batch classes"], labels: Int[Array, "batch"]
) -> Float[Array, "batch"]:
    """The supervised loss (Eq. 9)."""
    return soft_cross_entropy(logits, jax.nn.one_hot(labels, logits.shape[-1]))


def soft_cross_entropy(
    logits: Float[Array, "batch classes"], targets: Float[Array, "batch classes"]
) -> Float[Array, "batch"]:
    """Cross-entropy to fixed targets: the history penalty (Eq. 5) and distillation (Eq. 7)."""
    return optax.softmax_cross_entropy(logits, jax.lax.stop_gradient(targets))


def negative_learning(
    logits: Float[Array, "batch classes"], labels: Int[Array, "batch"]
) -> Float[Array, "batch"]:
    """Cross-entropy to an even spread over the other classes (Eq. 10-11, with the minus sign)."""
    classes = logits.shape[-1]
    return soft_cross_entropy(logits, (1 - jax.nn.one_hot(labels, classes)) / (classes - 1))


def kl_divergence(
    logits: Float[Array, "batch classes"], reference_logits: Float[Array, "batch classes"]
) -> Float[Array, "batch"]:
    """KL(softmax(logits) || softmax(reference_logits)) in nats (Eq. 8)."""
    log_probs = jax.nn.log_softmax(logits)
    return (jnp.exp(log_probs) * (log_probs - jax.nn.log_softmax(reference_logits))).sum(-1)


def entropy(logits: Float[Array, "batch classes"]) -> Float[Array, "batch"]:
    log_probs = jax.nn.log_softmax(logits)
    return -(jnp.exp(log_probs) * log_probs).sum(-1)


def prior_penalty(
    mean_probs: Float[Array, "classes"], prior: Float[Array, "classes"]
) -> Float[Array, ""]:
    """KL(prior || a batch's mean prediction), which keeps one class from taking every tile."""
    return optax.kl_divergence(jnp.log(jnp.maximum(mean_probs, 1e-12)), prior)
