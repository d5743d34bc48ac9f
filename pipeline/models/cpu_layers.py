"""Convolution and pooling in forms whose gradients XLA computes faster on a CPU than its own."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def patch_conv(maps: Array, kernel: Array, strides: tuple[int, int], *_: Any, **__: Any) -> Array:
    """An unpadded convolution as one matrix product. It takes Flax's arguments."""
    images, height, width, channels = maps.shape
    down, across = height - kernel.shape[0] + 1, width - kernel.shape[1] + 1
    shifted = [
        lax.slice(maps, (0, y, x, 0), (images, y + down, x + across, channels), (1, *strides, 1))
        for y, x in np.ndindex(kernel.shape[:2])
    ]
    patches = jnp.concatenate(shifted, -1)
    product = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return product.reshape(*patches.shape[:3], -1)


def halved(maps: Array) -> Array:
    """A 2x2 max-pool."""
    images, height, width, channels = maps.shape
    even = maps[:, : height // 2 * 2, : width // 2 * 2]
    return even.reshape(images, height // 2, 2, width // 2, 2, channels).max((2, 4))
