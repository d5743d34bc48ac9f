"""Convolution, ReLU and 2x2 max-pool as one matrix product, in portable JAX.

Maps are [channels, height, width, images]. With the images last, a patch matrix is a gather of
whole rows and pooling is an element-wise maximum, and both run at the speed of a copy.

The four positions of a pooling window are its *phases*. They come out of the product either as
four times the columns, or, when the kernel is *widened* to cover the whole window, as four times
the rows. Widening costs more arithmetic and shrinks the patch matrix.

A CPU takes a large map in *bands* of positions, so that each product stays in its cache.
"""

from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.layout import Layout, with_layout_constraint
from jax.typing import DTypeLike
from numpy.typing import NDArray

PHASES = 4
NO_WINNER = PHASES  # ReLU cut the whole window

# Without this XLA drops the barriers below, fuses each gather with its reshape and loses vectors.
CPU_COMPILER_OPTIONS = {
    "xla_disable_hlo_passes": "cse_barrier_expander",
    "xla_cpu_prefer_vector_width": 512,
}

_WIDEN_UP_TO_FILTERS = 24  # a product with so few rows leaves the vector units idle
_BAND_BYTES = 2_000_000

Saved = tuple[Array, Array, Array, Array | None]  # maps, kernel, winning phases, patches
Sums = tuple[Array, Array, Array]  # the gradients of maps, kernel and bias


def widened(kernel: Array) -> Array:
    """[size, size, channels, filters] as [size + 1, size + 1, channels, phases, filters]."""
    shifts = [((y, 1 - y), (x, 1 - x), (0, 0), (0, 0)) for y in (0, 1) for x in (0, 1)]
    return jnp.stack([jnp.pad(kernel, shift) for shift in shifts], axis=3)


def narrowed(wide_gradient: Array, kernel: Array) -> Array:
    """The kernel's gradient from its widened form's."""
    size, _, channels, filters = kernel.shape
    wide_gradient = wide_gradient.reshape(size + 1, size + 1, channels, PHASES, filters)
    gradient: Array = jax.linear_transpose(widened, kernel)(wide_gradient)[0]
    return gradient


def bias_gradient(gradient: Array, winner: Array) -> Array:
    """From the output's gradient and winning phases, both [filters, outputs]."""
    return jnp.where(winner == NO_WINNER, 0, gradient).sum(1, dtype=jnp.float32)


def pooled_shape(maps: tuple[int, ...], kernel: tuple[int, ...]) -> tuple[int, int, int, int]:
    _, height, width, images = maps
    return kernel[-1], (height - kernel[0] + 1) // 2, (width - kernel[0] + 1) // 2, images


def materialised(x: Array) -> Array:
    """Has XLA write `x` out, row-major, instead of folding it into what reads it."""
    x = with_layout_constraint(x, Layout(tuple(range(x.ndim))))
    result: Array = lax.optimization_barrier(x)
    return result


def pooled_conv(maps: Array, kernel: Array, bias: Array, dtype: DTypeLike) -> Array:
    """The pooled maps, with products in `dtype` and sums in float32."""
    layer = _Layer(maps.shape, kernel.shape, jnp.dtype(dtype))
    pooled: Array = _pooled_conv(layer, maps.astype(jnp.float32), kernel, bias)
    return pooled.reshape(pooled_shape(maps.shape, kernel.shape))


def pooled_conv_with_means(maps: Array, kernel: Array, bias: Array) -> tuple[Array, Array]:
    """In float32, and with each whole map's mean before pooling, [filters, images]."""
    filters, pooled_height, pooled_width, images = pooled_shape(maps.shape, kernel.shape)
    height, width = (side - len(kernel) + 1 for side in maps.shape[1:3])
    maps = jnp.pad(maps, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)))
    layer = _Layer(maps.shape, kernel.shape, jnp.dtype(jnp.float32))
    shape = pooled_shape(maps.shape, kernel.shape)
    y, x = np.indices(shape[1:3]).reshape(2, 1, -1, 1)
    down, across = np.indices((2, 2)).reshape(2, PHASES, 1, 1)
    exists = ((2 * y + down < height) & (2 * x + across < width)).astype(np.float32)
    exists = exists.reshape(PHASES, layer.bands, -1, 1).swapaxes(0, 1)
    bits, matrix = layer.bits(maps), layer.transposed_matrix(kernel)

    def band(inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        phases = layer.phases(matrix, layer.patches(bits, inputs[0]))
        zs = [jnp.maximum(z.reshape(filters, -1, images) + bias[:, None, None], 0) for z in phases]
        total = reduce(jnp.add, map(jnp.multiply, zs, inputs[1]))
        return materialised(reduce(jnp.maximum, zs)), materialised(total).sum(1)

    pooled, totals = lax.map(band, (layer.patch_rows, exists))
    pooled = materialised(pooled.swapaxes(0, 1)).reshape(shape)
    return pooled[:, :pooled_height, :pooled_width], totals.sum(0) / (height * width)


@dataclass(frozen=True)
class _Layer:
    maps: tuple[int, ...]
    kernel: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def is_widened(self) -> bool:
        return self.kernel[-1] <= _WIDEN_UP_TO_FILTERS

    @property
    def taps(self) -> int:
        return (self.kernel[0] + self.is_widened) ** 2 * self.maps[0]

    @property
    def bands(self) -> int:
        """Equal runs of pooled positions, each with a product that fits a core's cache."""
        if jax.default_backend() != "cpu":
            return 1
        filters, height, width, images = pooled_shape(self.maps, self.kernel)
        patches = self.taps * (1 if self.is_widened else PHASES) * self.dtype.itemsize
        most = _BAND_BYTES // (images * (patches + 4 * PHASES * filters))
        fitting = [n for n in range(1, most + 1) if height * width % n == 0]
        return height * width // max([*fitting, min(height, width)])

    @property
    def patch_rows(self) -> NDArray[np.int32]:
        """The maps' rows in each band's patch matrix: [bands, taps * (phases *) positions]."""
        channels, height, width, _ = self.maps
        size, phases = self.kernel[0] + self.is_widened, 1 if self.is_widened else 2
        axes = (size, size, channels, phases, phases, *pooled_shape(self.maps, self.kernel)[1:3])
        u, v, channel, down, across, y, x = np.indices(axes, np.int32, sparse=True)
        rows = (channel * height + 2 * y + down + u) * width + 2 * x + across + v
        rows = rows.reshape(self.taps * phases**2, self.bands, -1)
        return np.asarray(rows.swapaxes(0, 1).reshape(self.bands, -1))

    def matrix(self, kernel: Array) -> Array:
        """[taps, (phases *) filters]."""
        return (widened(kernel) if self.is_widened else kernel).reshape(self.taps, -1)

    def transposed_matrix(self, kernel: Array) -> Array:
        return materialised(materialised(self.matrix(kernel).T).astype(self.dtype))

    def bits(self, maps: Array) -> Array:
        """As integers, since XLA's CPU backend would round each bfloat16 again as it copies it."""
        rows = materialised(materialised(maps.reshape(-1, self.maps[-1])).astype(self.dtype))
        return materialised(rows.view(f"uint{8 * self.dtype.itemsize}"))

    def patches(self, bits: Array, rows: Array) -> Array:
        picked = bits.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return materialised(picked.view(self.dtype)).reshape(self.taps, -1)

    def phases(self, transposed_matrix: Array, patches: Array) -> tuple[Array, ...]:
        """The convolution at each phase, [filters, positions * images]."""
        z = _product(transposed_matrix, patches)
        if self.is_widened:
            return jnp.unstack(z.reshape(PHASES, self.kernel[-1], -1))
        return jnp.unstack(z.reshape(self.kernel[-1], PHASES, -1), axis=1)


def _product(left: Array, right: Array, right_axis: int = 0) -> Array:
    dimensions = (((1,), (right_axis,)), ((), ()))
    return lax.dot_general(left, right, dimensions, preferred_element_type=jnp.float32)


def _forward(layer: _Layer, maps: Array, kernel: Array, bias: Array) -> tuple[Array, Saved]:
    bits, matrix = layer.bits(maps), layer.transposed_matrix(kernel)

    def band(rows: Array) -> tuple[Array, Array, Array | None]:
        patches = layer.patches(bits, rows)
        a, b, c, d = layer.phases(matrix, patches)
        top = jnp.maximum(jnp.maximum(a, b), jnp.maximum(c, d))
        pooled = jnp.maximum(top + bias[:, None], 0)
        winner = jnp.where(a == top, 0, jnp.where(b == top, 1, jnp.where(c == top, 2, 3)))
        winner = jnp.where(pooled > 0, winner, NO_WINNER).astype(jnp.int8)
        # Many bands' patches are gathered again faster than they are fetched from memory.
        return materialised(pooled), materialised(winner), patches if layer.bands == 1 else None

    pooled, winner, patches = lax.map(band, layer.patch_rows)
    return materialised(pooled.swapaxes(0, 1)), (bits, kernel, winner, patches)


def _backward(layer: _Layer, saved: Saved, gradient: Array) -> tuple[Array, Array, Array]:
    bits, kernel, winner, patches = saved
    matrix, images = layer.matrix(kernel), layer.maps[-1]
    rounded, phase_axis = materialised(matrix.astype(layer.dtype)), 0 if layer.is_widened else 1
    phases = jnp.expand_dims(jnp.arange(PHASES, dtype=jnp.int8), (1 - phase_axis, 2))

    def add_band(sums: Sums, band: tuple[Any, Array, Array, Array | None]) -> tuple[Sums, None]:
        rows, gradient, winner, patches = band
        patches = layer.patches(bits, rows) if patches is None else patches
        gradient, winner = materialised(gradient), materialised(winner)
        won = jnp.expand_dims(winner, phase_axis) == phases
        dz = jnp.where(won, jnp.expand_dims(gradient, phase_axis), 0).astype(layer.dtype)
        dz = materialised(dz).reshape(-1, patches.shape[1])
        d_maps = lax.scatter_add(
            sums[0],
            rows[:, None],
            materialised(_product(rounded, dz).reshape(-1, 1, images)),
            lax.ScatterDimensionNumbers((1, 2), (), (0,)),  # the form that XLA takes without a copy
            mode="promise_in_bounds",
        )
        d_matrix = sums[1] + materialised(_product(patches, dz, right_axis=1))
        return (d_maps, d_matrix, sums[2] + bias_gradient(gradient, winner)), None

    zeros = jnp.zeros(bits.shape), jnp.zeros(matrix.shape), jnp.zeros(kernel.shape[-1])
    bands = layer.patch_rows, materialised(gradient).swapaxes(0, 1), winner, patches
    (d_maps, d_matrix, d_bias), _ = lax.scan(add_band, zeros, bands)
    d_kernel = narrowed(d_matrix, kernel) if layer.is_widened else d_matrix.reshape(kernel.shape)
    return d_maps.reshape(layer.maps), d_kernel, d_bias


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _pooled_conv(layer: _Layer, maps: Array, kernel: Array, bias: Array) -> Array:
    return _forward(layer, maps, kernel, bias)[0]


_pooled_conv.defvjp(_forward, _backward)
