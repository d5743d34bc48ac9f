"""The `count` smallest integers of each row, in order."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

_STRANDS = 10


def smallest_on_host(rows: Array, count: int) -> NDArray[np.int32]:
    """NumPy's vectorised selection is many times faster than XLA's on a CPU."""
    return np.sort(np.partition(np.asarray(rows), count - 1, 1)[:, :count])


@partial(jax.jit, static_argnames="count")
def smallest_on_device(rows: Array, count: int) -> Array:
    """Two short sorts in place of a long one.

    With a row folded into strands, its smallest values lie in the columns with the smallest minima.
    """
    if rows.shape[1] >= 2 * _STRANDS * count:
        spare = -rows.shape[1] % _STRANDS
        folded = jnp.pad(rows, ((0, 0), (0, spare)), constant_values=np.iinfo(np.int32).max)
        folded = folded.reshape(len(rows), _STRANDS, -1)
        columns = jnp.argsort(folded.min(1), stable=False)[:, :count]
        rows = jnp.take_along_axis(folded, columns[:, None], 2).reshape(len(rows), -1)
    return jnp.sort(rows, stable=False)[:, :count]
