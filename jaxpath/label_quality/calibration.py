"""Temperature scaling (Guo et al. 2017) on labels that may themselves be wrong."""

import numpy as np
import scipy.optimize
import scipy.special

from jaxpath.label_quality.noise_model import Scores

# The prior on the temperature's logarithm. Few or very noisy labels then leave it near 1.
LOG_SPREAD = 0.5


def fit_temperature(logits: Scores, label_likelihoods: Scores) -> float:
    """What to divide the logits by, to get the probabilities of the true classes.

    Args:
        label_likelihoods: For each true class, the probability of the label that the tile has.
            Fitted to the labels as if they were right, a model would learn their noise as doubt.
    """

    def loss(log_temperature: float) -> float:
        log_probs = scipy.special.log_softmax(np.exp(-log_temperature) * logits.astype(float), -1)
        of_labels = scipy.special.logsumexp(log_probs, -1, b=label_likelihoods)
        return (log_temperature / LOG_SPREAD) ** 2 / 2 - of_labels.sum()

    return float(np.exp(scipy.optimize.minimize_scalar(loss, bounds=(-3, 3)).x))
