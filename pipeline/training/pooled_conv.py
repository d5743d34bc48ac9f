"""Convolution, ReLU and 2x2 max-pool as one matrix product, in portable JAX.

Maps have the images last (see patches.py), so pooling is an element-wise maximum.

The four positions of a pooling window are its *phases*. They come out of the product either as
four times the columns, or, when the kernel is *widened* to cover the whole window, as four times
the rows. Widening costs more arithmetic and shrinks the patch matrix.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from biaszoo.pipeline.models.networks import scaled
from biaszoo.pipeline.training import device
from biaszoo.pipeline.training.general_conv import (
    Band,
    Finish,
    Operands,
    convolve,
    gradients,
    in_band,
)
from biaszoo.pipeline.training.patches import (
    Patches,
    as_bits,
    as_values,
    materialised,
    product,
    rounded,
)

PHASES = 4
NO_WINNER = PHASES  # ReLU cut the whole window

# Without this XLA ignores `materialised`, fuses each gather with its reshape and loses vectors.
CPU_COMPILER_OPTIONS = {
    "xla_disable_hlo_passes": "cse_barrier_expander",
    "xla_cpu_prefer_vector_width": 512,
}

_WIDEN_UP_TO_FILTERS = 24  # a product with so few rows leaves the vector units idle
_WIDEN_UP_TO_FILTERS_ON_TILES = 32  # AMX multiplies faster than patches can be moved


def as_floats(maps: Array) -> Array:
    """In float32. Bytes are images, and are scaled."""
    return scaled(maps) if maps.dtype == jnp.uint8 else maps.astype(jnp.float32)


def _shifted(kernel: Array, first_axis: int) -> list[Array]:
    """For each phase, the kernel at its place in a window that is one larger each way."""
    before, after = [(0, 0)] * first_axis, [(0, 0)] * (2 - first_axis)
    return [jnp.pad(kernel, [*before, (y, 1 - y), (x, 1 - x), *after]) for y, x in np.ndindex(2, 2)]


def pooled_shape(maps: tuple[int, ...], kernel: tuple[int, ...]) -> tuple[int, int, int, int]:
    _, height, width, images = maps
    return kernel[-1], (height - kernel[0] + 1) // 2, (width - kernel[0] + 1) // 2, images


def pooled_conv(maps: Array, kernel: Array, bias: Array, dtype: DTypeLike) -> Array:
    """The pooled maps, with products in `dtype` and sums in float32."""
    layer = _Layer(maps.shape, kernel.shape, jnp.dtype(dtype))
    pooled: Array = _pooled_conv(layer, as_floats(maps), kernel, bias)
    return pooled


def pooled_conv_with_moments(
    maps: Array, kernel: Array, bias: Array, signs: Array, dtype: DTypeLike
) -> tuple[Array, Array, Array]:
    """Also the sums of values and of squares before pooling, over whole maps: [filters, images].

    A filter whose sign is negative is pooled by its minimum. A batch norm between ReLU and pool can
    then be applied to the pooled maps, and the unpooled ones are never stored.
    """
    _, down, across, _ = pooled_shape(maps.shape, kernel.shape)
    height, width = (side - len(kernel) + 1 for side in maps.shape[1:3])
    maps = jnp.pad(as_floats(maps), ((0, 0), (0, height % 2), (0, width % 2), (0, 0)))
    layer = _Layer(maps.shape, kernel.shape, jnp.dtype(dtype), (height, width))
    pooled, *sums = _with_moments(layer, maps, kernel, bias, signs)
    return pooled[:, :down, :across], sums[0], sums[1]


@dataclass(frozen=True)
class _Layer:
    maps: tuple[int, ...]
    kernel: tuple[int, ...]
    dtype: np.dtype[Any]
    unpooled: tuple[int, ...] = ()  # the sides, before any padding that made them even

    @property
    def is_widened(self) -> bool:
        filters, *outputs = pooled_shape(self.maps, self.kernel)
        if filters <= _WIDEN_UP_TO_FILTERS:
            return True
        repays = math.prod(outputs) >= 8 * filters  # the widening of the kernel itself
        on_tiles = self.dtype == jnp.bfloat16 and device.has_matrix_tiles()
        return on_tiles and repays and filters <= _WIDEN_UP_TO_FILTERS_ON_TILES

    @property
    def patches(self) -> Patches:
        size, outputs = self.kernel[0], PHASES * self.kernel[-1]
        if self.is_widened:
            return Patches(self.maps, size + 1, 2, self.dtype, outputs)
        return Patches(self.maps, size, 1, self.dtype, outputs, phases=2)

    @property
    def phase_axis(self) -> int:
        return 0 if self.is_widened else 1

    def matrix(self, kernel: Array) -> Array:
        """[taps, (phases *) filters]."""
        wide = jnp.stack(_shifted(kernel, 0), axis=3) if self.is_widened else kernel
        return wide.reshape(self.patches.taps, -1)

    def convolve(
        self, maps: Array, kernel: Array, pool: Finish
    ) -> tuple[tuple[Array, ...], Operands]:
        turned = materialised(kernel.transpose(3, 0, 1, 2))  # before it is seven times the size
        wide = jnp.stack(_shifted(turned, 1)) if self.is_widened else turned
        transposed = wide.reshape(-1, self.patches.taps)
        return convolve(self.patches, maps, self.matrix(kernel), transposed, pool)

    def kernel_gradient(self, d_matrix: Array) -> Array:
        like = jax.ShapeDtypeStruct(self.kernel, d_matrix.dtype)
        gradient: Array = jax.linear_transpose(self.matrix, like)(d_matrix)[0]
        return gradient

    def by_phase(self, z: Array) -> Array:
        """A band's product, with an axis for the phases."""
        rows = (PHASES, self.kernel[-1]) if self.is_widened else (self.kernel[-1], PHASES)
        return z.reshape(*rows, -1)

    def phases(self, z: Array) -> tuple[Array, ...]:
        """Each is [filters, columns]."""
        return jnp.unstack(self.by_phase(z), axis=self.phase_axis)

    def each_phase(self, values: Array) -> Array:
        """[filters, columns], to broadcast against `by_phase`."""
        return jnp.expand_dims(values, self.phase_axis)

    def each_filter(self, values: Array) -> Array:
        """And likewise [phases, columns]."""
        return jnp.expand_dims(values, 1 - self.phase_axis)

    def won(self, winner: Array) -> Array:
        phases = jnp.arange(PHASES, dtype=jnp.int8)[:, None]
        return self.each_phase(winner) == self.each_filter(phases)

    def exists(self, band: Band) -> Array:
        """[phases, columns]: 0 for an output that only the padding made, and otherwise 1."""
        if not any(side % 2 for side in self.unpooled):
            return jnp.ones((PHASES, 1))
        down, across, y, x = np.indices((2, 2, *self.patches.sides), sparse=True)
        inside = (2 * y + down < self.unpooled[0]) & (2 * x + across < self.unpooled[1])
        some = in_band(jnp.asarray(inside.reshape(PHASES, self.patches.bands, -1), float), band)
        return materialised(some.repeat(self.maps[-1], 1))


def _first_largest(phases: Sequence[Array]) -> tuple[Array, Array]:
    """The largest value, and its phase."""
    a, b, c, d = phases
    top = jnp.maximum(jnp.maximum(a, b), jnp.maximum(c, d))
    return top, jnp.where(a == top, 0, jnp.where(b == top, 1, jnp.where(c == top, 2, 3)))


def _forward(
    layer: _Layer, maps: Array, kernel: Array, bias: Array
) -> tuple[Array, tuple[Operands, Array]]:
    def pool(band: Band, z: Array) -> tuple[Array, Array]:
        top, winner = _first_largest(layer.phases(z))
        pooled = jnp.maximum(top + bias[:, None], 0)
        winner = jnp.where(pooled > 0, winner, NO_WINNER)
        return as_bits(pooled, layer.dtype), rounded(winner, jnp.int8)

    (pooled, winner), operands = layer.convolve(maps, kernel, pool)
    pooled = pooled.reshape(pooled_shape(maps.shape, kernel.shape))
    return as_values(pooled, layer.dtype), (operands, winner)


def _backward(
    layer: _Layer, saved: tuple[Operands, Array], gradient: Array
) -> tuple[Array, Array, Array]:
    operands, winners = saved
    bits = as_bits(
        jnp.where(winners.reshape(gradient.shape) == NO_WINNER, 0, gradient), layer.dtype
    )
    bits = bits.reshape(winners.shape)

    def unpool(band: Band, patches: Array) -> tuple[Array, Array]:
        some, winner = materialised(in_band(bits, band)), materialised(in_band(winners, band))
        dz = jnp.where(layer.won(winner), layer.each_phase(some), 0).view(layer.dtype)
        d_bias = materialised(some.view(layer.dtype)).sum(1, dtype=jnp.float32)
        return materialised(dz).reshape(-1, patches.shape[1]), d_bias

    d_maps, d_matrix, d_bias = gradients(layer.patches, operands, unpool)
    return d_maps, layer.kernel_gradient(d_matrix), d_bias


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _pooled_conv(layer: _Layer, maps: Array, kernel: Array, bias: Array) -> Array:
    return _forward(layer, maps, kernel, bias)[0]


_pooled_conv.defvjp(_forward, _backward)


def _moments_forward(
    layer: _Layer, maps: Array, kernel: Array, bias: Array, signs: Array
) -> tuple[tuple[Array, ...], tuple[Operands, Array, Array]]:
    def pool(band: Band, z: Array) -> tuple[Array, ...]:
        values = [jnp.maximum(phase + bias[:, None], 0) for phase in layer.phases(z)]
        top, _ = _first_largest([value * signs[:, None] for value in values])
        values = list(map(jnp.multiply, values, layer.exists(band)[:, None]))
        sums = (reduce(jnp.add, (value**power for value in values)) for power in (1, 2))
        by_image = (materialised(s).reshape(len(s), -1, maps.shape[-1]).sum(1) for s in sums)
        return as_bits(jnp.abs(top), layer.dtype), *by_image

    (pooled, *sums), operands = layer.convolve(maps, kernel, pool)
    pooled = as_values(pooled.reshape(pooled_shape(maps.shape, kernel.shape)), layer.dtype)
    return (pooled, *(each.sum(1) for each in sums)), (operands, bias, signs)


def _moments_backward(
    layer: _Layer, saved: tuple[Operands, Array, Array], gradient: tuple[Array, ...]
) -> tuple[Array, Array, Array, None]:
    """Multiplies each band again, which is faster than to store the unpooled maps."""
    operands, bias, signs = saved
    bits = as_bits(gradient[0], layer.dtype).reshape(len(bias), layer.patches.bands, -1)
    d_sum, d_squares = (
        layer.each_phase(materialised(jnp.tile(each, layer.patches.columns // layer.maps[-1])))
        for each in gradient[1:]
    )

    def unpool(band: Band, patches: Array) -> tuple[Array, Array]:
        z = product(operands.transposed, patches)
        _, winner = _first_largest([phase * signs[:, None] for phase in layer.phases(z)])
        some = rounded(in_band(bits, band).view(layer.dtype), jnp.float32)
        values = layer.by_phase(z) + layer.each_phase(bias[:, None])
        dz = (d_sum + 2 * d_squares * values) * layer.each_filter(layer.exists(band))
        dz += jnp.where(layer.won(rounded(winner, jnp.int8)), layer.each_phase(some), 0)
        dz = rounded(jnp.where(values > 0, dz, 0), layer.dtype)
        d_bias = dz.sum(2, dtype=jnp.float32)
        return dz.reshape(z.shape), d_bias

    d_maps, d_matrix, d_bias = gradients(layer.patches, operands, unpool)
    return d_maps, layer.kernel_gradient(d_matrix), d_bias.sum(layer.phase_axis), None


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _with_moments(
    layer: _Layer, maps: Array, kernel: Array, bias: Array, signs: Array
) -> tuple[Array, ...]:
    return _moments_forward(layer, maps, kernel, bias, signs)[0]


_with_moments.defvjp(_moments_forward, _moments_backward)
