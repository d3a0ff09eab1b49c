"""Maximum mean discrepancy: how far apart two sets of features lie, as a loss."""

import jax
import jax.numpy as jnp

ONE_KERNEL = (1.0,)
MANY_KERNELS = (0.25, 0.5, 1.0, 2.0, 4.0)


def squared_mmd(source: jax.Array, target: jax.Array, widths: tuple[float, ...]) -> jax.Array:
    """MMD² under the mean of Gaussian kernels, each `width` times the mean squared distance."""
    both = jnp.concatenate([source, target])
    squares = jnp.sum(both**2, axis=1)
    distances = jnp.maximum(squares[:, None] + squares - 2 * both @ both.T, 0)
    # The scale follows the features, so the network gains nothing by shrinking them.
    scaled = distances / (distances.mean() + 1e-6)
    kernel = jnp.mean(jnp.stack([jnp.exp(-scaled / width) for width in widths]), axis=0)
    side = jnp.concatenate(
        [jnp.full(len(source), 1 / len(source)), jnp.full(len(target), -1 / len(target))]
    )
    return side @ kernel @ side
