"""Pooling of maps with the images last, where it is element-wise."""

from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import Array

from biaszoo.pipeline.models.layers import Shape
from biaszoo.pipeline.training.patches import materialised, shifted, unshifted


def _windows(maps: Array, size: int, stride: int) -> list[Array]:
    return shifted(maps, size, stride, tuple((n - size) // stride + 1 for n in maps.shape[1:3]))


def mean_pool(maps: Array, size: int, stride: int) -> Array:
    return reduce(jnp.add, _windows(maps, size, stride)) / size**2


def max_pool(maps: Array, size: int, stride: int) -> Array:
    """The gradient goes to the first of a window's largest values, as in Flax."""
    pooled: Array = _max_pool(maps.shape, size, stride, maps)
    return pooled


def _forward(shape: Shape, size: int, stride: int, maps: Array) -> tuple[Array, Array]:
    parts = _windows(maps, size, stride)
    top, winner = materialised(reduce(jnp.maximum, parts)), jnp.int8(0)
    for place, part in reversed(list(enumerate(parts))):
        winner = jnp.where(part == top, jnp.int8(place), winner)
    return top, materialised(winner)


def _backward(shape: Shape, size: int, stride: int, winner: Array, gradient: Array) -> tuple[Array]:
    gradient = materialised(gradient)
    if size == stride:  # windows apart: one selection, where the general form pads and adds
        places = jnp.arange(size**2, dtype=jnp.int8).reshape(size, 1, size, 1)
        spread = jnp.where(winner[:, :, None, :, None] == places, gradient[:, :, None, :, None], 0)
        spread = materialised(spread).reshape(shape[0], size * winner.shape[1], -1, shape[-1])
        return (jnp.pad(spread, [(0, a - b) for a, b in zip(shape, spread.shape, strict=True)]),)
    parts = [jnp.where(winner == place, gradient, 0) for place in range(size**2)]
    return (materialised(unshifted(parts, size, stride, shape)),)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _max_pool(shape: Shape, size: int, stride: int, maps: Array) -> Array:
    return _forward(shape, size, stride, maps)[0]


_max_pool.defvjp(_forward, _backward)
