"""Convolution, ReLU and 2x2 max-pool as one matrix product, in portable JAX.

Maps are [channels, height, width, images]. With the images last, a patch matrix is a gather of
whole rows and pooling is an element-wise maximum, and both run at the speed of a copy.

The four positions of a pooling window are its *phases*. They come out of the product either as
four times the columns, or, when the kernel is *widened* to cover the whole window, as four times
the rows. Widening costs more arithmetic and shrinks the patch matrix.
"""

from functools import partial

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

Saved = tuple[Array, Array, Array]  # patches, kernel, winning phases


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
    result: Array = _pooled_conv(maps.astype(jnp.float32), kernel, bias, maps.shape, dtype)
    return result


def _is_widened(kernel: Array) -> bool:
    return kernel.shape[-1] <= _WIDEN_UP_TO_FILTERS


def _patch_rows(shape: tuple[int, ...], kernel: Array) -> NDArray[np.int32]:
    """Which rows of the maps make up the patch matrix: [taps, (phases,) pooled positions]."""
    channels, height, width, _ = shape
    _, pooled_height, pooled_width, _ = pooled_shape(shape, kernel.shape)
    size, phases = (len(kernel) + 1, 1) if _is_widened(kernel) else (len(kernel), 2)
    axes = (size, size, channels, phases, phases, pooled_height, pooled_width)
    u, v, channel, down, across, y, x = np.indices(axes, np.int32, sparse=True)
    rows = (channel * height + 2 * y + down + u) * width + 2 * x + across + v
    return np.asarray(rows).reshape(size * size * channels, -1)


def _kernel_matrix(kernel: Array) -> Array:
    """[taps, (phases,) filters]."""
    if _is_widened(kernel):
        return widened(kernel).reshape(-1, PHASES * kernel.shape[-1])
    return kernel.reshape(-1, kernel.shape[-1])


def _product(left: Array, right: Array, right_axis: int = 0) -> Array:
    dimensions = (((1,), (right_axis,)), ((), ()))
    return lax.dot_general(left, right, dimensions, preferred_element_type=jnp.float32)


def _gathered(rows: Array, index: NDArray[np.int32]) -> Array:
    # XLA's CPU backend would round each bfloat16 again as it copies it, so copy the bits.
    bits = lax.bitcast_convert_type(rows, jnp.dtype(f"uint{8 * rows.dtype.itemsize}"))
    picked = materialised(bits).at[index.ravel()].get(mode="promise_in_bounds")
    return materialised(lax.bitcast_convert_type(picked, rows.dtype)).reshape(len(index), -1)


def _phases(maps: Array, kernel: Array, dtype: DTypeLike) -> tuple[tuple[Array, ...], Array]:
    """The convolution at each phase, [filters, pooled positions * images], and its patches."""
    rows = materialised(materialised(maps.reshape(-1, maps.shape[-1])).astype(dtype))
    patches = _gathered(rows, _patch_rows(maps.shape, kernel))
    z = _product(materialised(materialised(_kernel_matrix(kernel).T).astype(dtype)), patches)
    if _is_widened(kernel):
        return jnp.unstack(z.reshape(PHASES, kernel.shape[-1], -1)), patches
    return jnp.unstack(z.reshape(kernel.shape[-1], PHASES, -1), axis=1), patches


def pooled_conv_with_means(maps: Array, kernel: Array, bias: Array) -> tuple[Array, Array]:
    """In float32, and with each whole map's mean before pooling, [filters, images]."""
    filters, pooled_height, pooled_width, images = pooled_shape(maps.shape, kernel.shape)
    height, width = (side - len(kernel) + 1 for side in maps.shape[1:3])
    maps = jnp.pad(maps, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)))
    shape = pooled_shape(maps.shape, kernel.shape)
    y, x = np.indices(shape[1:3]).reshape(2, -1, 1)
    pooled = total = jnp.zeros(())
    for phase, z in enumerate(_phases(maps, kernel, jnp.float32)[0]):
        z = jnp.maximum(z.reshape(filters, -1, images) + bias[:, None, None], 0)
        pooled = jnp.maximum(pooled, z)
        total += z * ((2 * y + phase // 2 < height) & (2 * x + phase % 2 < width))
    pooled = materialised(pooled).reshape(shape)[:, :pooled_height, :pooled_width]
    return pooled, materialised(total).sum(1) / (height * width)


def _forward(
    maps: Array, kernel: Array, bias: Array, shape: tuple[int, ...], dtype: DTypeLike
) -> tuple[Array, Saved]:
    (a, b, c, d), patches = _phases(maps, kernel, dtype)
    top = jnp.maximum(jnp.maximum(a, b), jnp.maximum(c, d))
    pooled = jnp.maximum(top + bias[:, None], 0)
    winner = jnp.where(a == top, 0, jnp.where(b == top, 1, jnp.where(c == top, 2, 3)))
    winner = materialised(jnp.where(pooled > 0, winner, NO_WINNER).astype(jnp.int8))
    return materialised(pooled).reshape(pooled_shape(shape, kernel.shape)), (
        patches,
        kernel,
        winner,
    )


def _backward(
    shape: tuple[int, ...], dtype: DTypeLike, saved: Saved, gradient: Array
) -> tuple[Array, Array, Array]:
    patches, kernel, winner = saved
    gradient = materialised(gradient.reshape(winner.shape))
    phase_axis = 0 if _is_widened(kernel) else 1
    phases = jnp.expand_dims(jnp.arange(PHASES, dtype=jnp.int8), (1 - phase_axis, 2))
    won = jnp.expand_dims(winner, phase_axis) == phases
    dz = materialised(jnp.where(won, jnp.expand_dims(gradient, phase_axis), 0).astype(dtype))
    dz = dz.reshape(-1, patches.shape[1])

    d_matrix = materialised(_product(patches, dz, right_axis=1))
    d_kernel = narrowed(d_matrix, kernel) if _is_widened(kernel) else d_matrix.reshape(kernel.shape)
    d_patches = _product(_kernel_matrix(kernel).astype(dtype), dz).reshape(-1, shape[-1])
    d_maps = lax.scatter_add(
        jnp.zeros(shape, jnp.float32).reshape(-1, shape[-1]),
        _patch_rows(shape, kernel).reshape(-1, 1),
        materialised(d_patches[:, None]),
        lax.ScatterDimensionNumbers((1, 2), (), (0,)),  # the form that XLA takes without a copy
        mode="promise_in_bounds",
    )
    return d_maps.reshape(shape), d_kernel, bias_gradient(gradient, winner)


@partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def _pooled_conv(
    maps: Array, kernel: Array, bias: Array, shape: tuple[int, ...], dtype: DTypeLike
) -> Array:
    return _forward(maps, kernel, bias, shape, dtype)[0]


_pooled_conv.defvjp(_forward, _backward)
