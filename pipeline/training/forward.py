"""Two ways from a model's variables to its logits: plain Flax, and the same sums made fast."""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from pipeline.models.architecture import Stack
from pipeline.models.networks import Network, StackNetwork, Variables, scaled
from pipeline.training.pooled_conv import materialised

Block = Callable[[Array, Array, Array, DTypeLike], Array]


@dataclass(frozen=True)
class PlainForward:
    network: Network

    def arranged(self, pixels: Array) -> Array:
        """Images, [images, height, width, channels], as `__call__` takes them."""
        return pixels

    def __call__(
        self, variables: Variables, pixels: Array, dropout_key: Array | None
    ) -> tuple[Array, Variables]:
        """Logits, and the batch statistics after them. A key means training."""
        train = dropout_key is not None
        readout, statistics = self.network.apply(
            variables, pixels, train, rngs=dropout_key, mutable="batch_stats"
        )
        return readout.logits, dict(statistics)


@dataclass(frozen=True)
class PooledForward:
    """For a stack without batch norm, whose unpooled maps nothing needs."""

    architecture: Stack
    classes: int
    block: Block
    dtype: DTypeLike

    def arranged(self, pixels: Array) -> Array:
        """Channels first, and without the edge that pooling keeps from the logits."""
        stack = self.architecture
        height, width = (stack.needed_side(stack.pooled_side(side)) for side in pixels.shape[1:3])
        return pixels[:, :height, :width].transpose(0, 3, 1, 2)

    def __call__(
        self, variables: Variables, pixels: Array, dropout_key: Array | None
    ) -> tuple[Array, Variables]:
        images = len(pixels)
        maps = scaled(pixels.reshape(images, -1).T).reshape(*pixels.shape[1:], images)
        for index in range(len(self.architecture.conv)):
            layer = variables["params"][f"conv{index}"]
            maps = self.block(maps, layer["kernel"], layer["bias"], self.dtype)
        pooled = maps.transpose(3, 1, 2, 0).astype(jnp.float32)
        logits, _ = StackNetwork(self.architecture, self.classes).apply(
            variables, pooled, dropout_key is not None, rngs=dropout_key, method="head"
        )
        return logits, {}


Forward = PlainForward | PooledForward
