"""The task networks in plain Flax. These define what a stored model computes."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from pipeline.models.architecture import Architecture, Residual, Stack
from pipeline.models.cpu_layers import halved, patch_conv

Variables = dict[str, Any]  # Flax's collections: "params" and perhaps "batch_stats"

_GLOROT = nn.initializers.glorot_uniform()


class Readout(NamedTuple):
    logits: Array  # [images, classes]
    embedding: Array  # [images, width]: the input of the last dense layer
    activations: tuple[Array, ...]  # per layer [images, filters]: whole maps' means, before pooling


def scaled(pixels: Array) -> Array:
    """Bytes as values in [0, 1]."""
    return pixels.astype(jnp.float32) / 255


def with_dropout(variables: Variables, rate: ArrayLike | None) -> Variables:
    """To train at a rate other than the architecture's. It may be a traced array."""
    return variables if rate is None else {**variables, "settings": {"dropout": rate}}


def _means(maps: list[Array]) -> tuple[Array, ...]:
    return tuple(layer.mean((1, 2), dtype=jnp.float32) for layer in maps)


def _normalised(x: Array, train: bool, name: str) -> Array:
    norm = nn.BatchNorm(not train, momentum=0.9, epsilon=1e-3, dtype=x.dtype, name=name)
    return jnp.asarray(norm(x))


class Dropout(nn.Module):
    """Flax's own takes no traced rate."""

    def __call__(self, x: Array, rate: Array | float) -> Array:
        mask = jax.random.bernoulli(self.make_rng("dropout"), 1 - rate, x.shape)
        return jnp.where(mask, x / (1 - rate), 0).astype(x.dtype)


class StackNetwork(nn.Module):
    architecture: Stack
    classes: int
    dtype: DTypeLike = jnp.float32
    for_cpu: bool = False  # the same sums, by cpu_layers.py

    @nn.compact
    def __call__(self, pixels: Array, train: bool = False) -> Readout:
        x, maps = scaled(pixels), []
        for index, layer in enumerate(self.architecture.conv):
            conv = nn.Conv(
                layer.filters,
                (layer.size, layer.size),
                padding="VALID",
                kernel_init=_GLOROT,
                dtype=self.dtype,
                conv_general_dilated=patch_conv if self.for_cpu else None,
                name=f"conv{index}",
            )
            x = nn.relu(conv(x))
            maps.append(x)
            if self.architecture.batch_norm:
                x = _normalised(x, train, f"conv{index}_norm")
            x = halved(x) if self.for_cpu else nn.max_pool(x, (2, 2), (2, 2))
        return Readout(*self.head(x, train), _means(maps))

    @nn.compact
    def head(self, pooled: Array, train: bool) -> tuple[Array, Array]:
        """Logits and embedding from the last pooled map, [images, height, width, filters]."""
        x = pooled.reshape(len(pooled), -1)
        rate = self.get_variable("settings", "dropout", self.architecture.dropout)
        for index, width in enumerate(self.architecture.dense):
            dense = nn.Dense(width, kernel_init=_GLOROT, dtype=self.dtype, name=f"dense{index}")
            x = nn.relu(dense(x))
            if self.architecture.batch_norm:
                x = _normalised(x, train, f"dense{index}_norm")
            if train and (self.architecture.dropout or self.has_variable("settings", "dropout")):
                x = Dropout()(x, rate)
        return nn.Dense(self.classes, kernel_init=_GLOROT, name="output")(x), x


class ResidualNetwork(nn.Module):
    architecture: Residual
    classes: int
    dtype: DTypeLike = jnp.float32
    for_cpu: bool = False  # the same sums, by cpu_layers.py

    @nn.compact
    def __call__(self, pixels: Array, train: bool = False) -> Readout:
        def conv(x: Array, name: str, filters: int, size: int = 1, stride: int = 1) -> Array:
            x = nn.Conv(
                filters,
                (size, size),
                stride,
                padding=size // 2,
                use_bias=False,
                kernel_init=_GLOROT,
                dtype=self.dtype,
                conv_general_dilated=patch_conv if self.for_cpu and size == 1 else None,
                name=name,
            )(x)
            return _normalised(x, train, f"{name}_norm")

        maps = [nn.relu(conv(scaled(pixels), "conv0", self.architecture.stem, 7, 2))]
        x = nn.max_pool(maps[0], (3, 3), (2, 2), ((1, 1), (1, 1)))
        for stage, blocks in enumerate(self.architecture.blocks):
            narrow = self.architecture.stem << stage
            for block in range(blocks):
                name, stride = f"conv{len(maps)}", 2 if stage and not block else 1
                skip = x if block else conv(x, f"{name}_skip", 4 * narrow, stride=stride)
                x = nn.relu(conv(x, f"{name}_a", narrow, stride=stride))
                x = nn.relu(conv(x, f"{name}_b", narrow, size=3))
                x = nn.relu(conv(x, f"{name}_c", 4 * narrow) + skip)
                maps.append(x)
        embedding = x.mean((1, 2), dtype=jnp.float32)
        logits = nn.Dense(self.classes, kernel_init=_GLOROT, name="output")(embedding)
        return Readout(logits, embedding, _means(maps))


Network = StackNetwork | ResidualNetwork


def build_network(
    architecture: Architecture, classes: int, dtype: DTypeLike = jnp.float32
) -> Network:
    if isinstance(architecture, Stack):
        return StackNetwork(architecture, classes, dtype)
    return ResidualNetwork(architecture, classes, dtype)


def initial_variables(network: Network, image: tuple[int, ...], key: Array) -> Variables:
    """A model's untrained weights. Training draws its other numbers from `key` and the step."""
    return dict(network.init(jax.random.fold_in(key, 0), jnp.zeros((1, *image), jnp.uint8)))
