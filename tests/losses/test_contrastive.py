"""The contrastive losses and their gradients: against Lightly, and on one device and two."""

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

from jaxpath.batch_axis import global_mean
from jaxpath.devices import Devices
from jaxpath.losses.contrastive import info_nce, nt_xent, simsiam_loss

REAL, TEMPERATURE = 7, 0.2
# Two views' embeddings, then their predictions. The last row is padding.
EMBEDDINGS = np.random.default_rng(0).normal(size=(8, 4, 5)).astype(np.float32)
LOSSES = {
    "nt_xent": lambda z, mask: nt_xent(z[:2], mask, TEMPERATURE),
    "info_nce": lambda z, mask: info_nce(z[0], z[1], mask, TEMPERATURE),
    "simsiam": lambda z, mask: simsiam_loss(z[2:], z[:2]),
}


def loss_and_gradient(name, count, mask=None):
    devices = Devices(tuple(jax.devices()[:count]))

    def differentiate(_, batch, __):
        rows, mask = batch
        loss, gradient = jax.value_and_grad(
            lambda rows: global_mean(LOSSES[name](rows.swapaxes(0, 1), mask), mask)
        )(rows)
        return loss, gradient / count

    mask = np.arange(8) < REAL if mask is None else mask
    loss, gradient = devices.compile(differentiate)(None, devices.shard((EMBEDDINGS, mask)), None)
    return devices.unreplicate(loss), np.reshape(gradient, EMBEDDINGS.shape)


def lightly_loss(name, z):
    import torch
    from lightly.loss import NegativeCosineSimilarity, NTXentLoss

    if name == "nt_xent":
        return NTXentLoss(TEMPERATURE)(z[:, 0], z[:, 1])
    if name == "simsiam":
        cosine = NegativeCosineSimilarity()
        return (cosine(z[:, 2], z[:, 1].detach()) + cosine(z[:, 3], z[:, 0].detach())) / 2
    # MoCo's form takes its negatives from a bank: give each query the other keys as its bank.
    losses, keys = [], torch.nn.functional.normalize(z[:, 1], dim=1)
    for row in range(REAL):
        loss = NTXentLoss(TEMPERATURE)
        others = keys[torch.arange(REAL) != row].T
        loss.memory_bank.forward = lambda key, update, others=others: (key, others)
        losses.append(loss(z[row : row + 1, 0], z[row : row + 1, 1]))
    return torch.stack(losses).mean()


@pytest.mark.slow
@pytest.mark.parametrize("name", LOSSES)
def test_losses_and_gradients_match_lightlys(name):
    torch = pytest.importorskip("torch")
    pytest.importorskip("lightly")
    theirs = torch.tensor(EMBEDDINGS[:REAL], requires_grad=True)
    expected = lightly_loss(name, theirs)
    expected.backward()
    loss, gradient = loss_and_gradient(name, 1)
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    np.testing.assert_allclose(gradient[:REAL], theirs.grad, atol=1e-6)


@pytest.mark.parametrize("name", LOSSES)
def test_two_devices_equal_one_and_padding_is_no_negative(name):
    (one, gradient), (two, gradient_on_two) = (loss_and_gradient(name, count) for count in (1, 2))
    assert two == pytest.approx(one, rel=1e-6)
    np.testing.assert_allclose(gradient_on_two, gradient, atol=1e-6)
    assert gradient[:REAL].any() and not gradient[REAL:].any()


def test_info_nce_follows_its_equation():
    queries, keys = EMBEDDINGS[:REAL, :2].swapaxes(0, 1)
    cosines = [[q @ k / np.linalg.norm(q) / np.linalg.norm(k) for k in keys] for q in queries]
    logits = np.array(cosines) / TEMPERATURE
    expected = np.mean(logsumexp(logits, axis=1) - logits.diagonal())
    assert loss_and_gradient("info_nce", 1)[0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", LOSSES)
def test_a_batch_of_padding_teaches_nothing(name):
    loss, gradient = loss_and_gradient(name, 1, np.zeros(8, bool))
    assert loss == 0 and not gradient.any()
