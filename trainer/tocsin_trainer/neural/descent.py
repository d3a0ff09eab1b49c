"""The one training loop: for a first model, for both transfers, and for a site's round."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.typing import NDArray

from tocsin_trainer.neural.mmd import squared_mmd
from tocsin_trainer.neural.network import Weights, encode, layer

STEPS, BATCH = 20, 64
"""An epoch has one shape however much data there is, so it is compiled once."""
RATE, DECAY = 3e-3, 0.1
SMOOTHING = 0.05
MMD_WEIGHT, REBUILD_WEIGHT = 5.0, 10.0

_ADAM = optax.chain(optax.scale_by_adam(), optax.add_decayed_weights(DECAY))


class Epoch(NamedTuple):
    """`[steps, batch, ...]`"""

    inputs: NDArray[np.float32]
    labels: NDArray[np.intp]
    pairs: NDArray[np.float32] | None = None
    """`[steps, source then target, ...]`: inputs whose features MMD draws together."""


def balanced(labels: NDArray[np.intp], random: np.random.Generator) -> NDArray[np.intp]:
    """Examples for one epoch, `[steps, batch]`, with every class as likely as any other."""
    chance = 1 / np.bincount(labels)[labels]
    return random.choice(len(labels), (STEPS, BATCH), p=chance / chance.sum())


def epochs_of(
    inputs: NDArray[np.float32], labels: NDArray[np.intp], random: np.random.Generator
) -> Iterator[Epoch]:
    while True:
        chosen = balanced(labels, random)
        yield Epoch(inputs[chosen], labels[chosen])


def falling_rates(epochs: int) -> NDArray[np.float64]:
    """A learning rate for each epoch, down a half cosine."""
    return np.asarray(RATE * (1 + np.cos(np.pi * np.arange(epochs) / epochs)) / 2)


def descend(
    weights: Weights,
    epochs: Iterator[Epoch],
    rates: NDArray[np.float64],
    *,
    proximal: float = 0.0,
    widths: tuple[float, ...] = (),
) -> tuple[Weights, float]:
    """Trains for an epoch at each rate. Returns the weights and the last epoch's mean loss.

    `proximal` is FedProx's μ, a pull toward the starting weights. `widths` are MMD's kernels.
    """
    state, loss = (weights, _start(weights)), np.nan
    for rate, epoch in zip(rates, epochs, strict=False):
        state, loss = _epoch(state, epoch, rate, weights, proximal, widths)
    return {name: np.asarray(state[0][name]) for name in weights}, float(loss)


_start = jax.jit(_ADAM.init)


@partial(jax.jit, static_argnames="widths")
def _epoch(
    state: Any,
    epoch: Epoch,
    rate: float,
    anchor: Weights,
    proximal: float,
    widths: tuple[float, ...],
) -> tuple[Any, jax.Array]:
    def loss(weights: Weights, batch: Epoch) -> jax.Array:
        features = encode(jnp, weights, batch.inputs)
        scores = layer(jnp, weights, "head", features)
        wanted = optax.smooth_labels(jax.nn.one_hot(batch.labels, scores.shape[1]), SMOOTHING)
        total: jax.Array = optax.softmax_cross_entropy(scores, wanted).mean()
        if "decoder" in weights:
            rebuilt = layer(jnp, weights, "decoder", features)
            total += REBUILD_WEIGHT * jnp.mean((rebuilt - batch.inputs) ** 2)
        if batch.pairs is not None:
            source, target = jnp.split(encode(jnp, weights, batch.pairs), 2)
            total += MMD_WEIGHT * squared_mmd(source, target, widths)
        drift = sum(jnp.sum((weights[name] - anchor[name]) ** 2) for name in weights)
        return total + proximal / 2 * drift

    def step(state: Any, batch: Epoch) -> tuple[Any, jax.Array]:
        weights, moments = state
        value, gradient = jax.value_and_grad(loss)(weights, batch)
        change, moments = _ADAM.update(gradient, moments, weights)
        return (optax.apply_updates(weights, optax.tree.scale(-rate, change)), moments), value

    state, losses = jax.lax.scan(step, state, epoch)
    return state, losses.mean()
