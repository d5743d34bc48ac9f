"""Level 4, WeightBias: a network that reads another's convolution filters and names its bias."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from numpy.typing import NDArray

Filters = Sequence[NDArray[np.floating]]  # per layer [models, height, width, channels, filters]

_BATCH = 64
_FEWEST_STEPS = 300
_READ_AT_ONCE = 1024


class DxdMax(nn.Module):
    """Per layer, a convolution as large as a filter, then the maximum over the layer's filters."""

    classes: int
    width: int

    @nn.compact
    def __call__(self, layers: Sequence[Array], train: bool = False) -> Array:
        pooled = []
        for filters in layers:  # [models, filters, values]
            x = nn.relu(nn.Dense(self.width)(filters))
            pooled.append(nn.Dropout(0.1, deterministic=not train)(x).max(1))
        return nn.Dense(self.classes)(jnp.concatenate(pooled, -1))


class WeightDetector:
    """Fitted on construction, with every class drawn equally often."""

    def __init__(
        self, filters: Filters, labels: NDArray[np.intp], width: int, epochs: int, seed: int
    ) -> None:
        self._network = DxdMax(int(labels.max()) + 1, width)
        sample = slice(None, None, -(-len(labels) // _READ_AT_ONCE))
        self._scales = [np.float32(layer[sample].std(dtype=np.float32) or 1) for layer in filters]
        steps = max(_FEWEST_STEPS, epochs * len(labels) // _BATCH)
        chances = 1 / np.bincount(labels)[labels]
        rows = np.random.default_rng(seed).choice(
            len(labels), (steps, _BATCH), p=chances / chances.sum()
        )
        self._params = _fit(
            self._network, filters, self._scales, labels, rows, jax.random.key(seed)
        )

    def probabilities(self, filters: Filters) -> NDArray[np.float32]:
        """[models, classes]."""
        chunks = (
            [layer[first : first + _READ_AT_ONCE] for layer in filters]
            for first in range(0, len(filters[0]), _READ_AT_ONCE)
        )
        return np.concatenate([_read(self._network, self._params, c, self._scales) for c in chunks])


def shuffled(labels: NDArray[np.intp], seed: int) -> NDArray[np.intp]:
    """Labels for the chance control, dealt so that each true class holds all of them evenly.

    A plain shuffle leaves each class a majority label, which a detector then learns.
    """
    order = np.lexsort((np.random.default_rng(seed).random(len(labels)), labels))
    dealt = np.empty_like(labels)
    dealt[order] = np.arange(len(labels)) % (labels.max() + 1)
    return dealt


def _items(layers: Sequence[Array], scales: Sequence[Array]) -> list[Array]:
    return [
        layer.reshape(len(layer), -1, layer.shape[-1]).swapaxes(1, 2).astype(jnp.float32) / scale
        for layer, scale in zip(layers, scales, strict=True)
    ]


@partial(jax.jit, static_argnums=0)
def _read(network: DxdMax, params: Any, layers: list[Array], scales: list[Array]) -> Array:
    return nn.softmax(jnp.asarray(network.apply(params, _items(layers, scales))))


@partial(jax.jit, static_argnums=0)
def _fit(
    network: DxdMax,
    layers: list[Array],
    scales: list[Array],
    labels: Array,
    rows: Array,
    key: Array,
) -> Any:
    schedule = optax.warmup_cosine_decay_schedule(0, 1e-3, len(rows) // 20, len(rows))
    optimiser = optax.adamw(schedule, weight_decay=0.05)

    def batch(rows: Array) -> list[Array]:
        return _items([layer[rows] for layer in layers], scales)

    def loss(params: Any, rows: Array, key: Array) -> Array:
        logits = network.apply(params, batch(rows), True, rngs=key)
        return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(logits, labels[rows]))

    def step(state: tuple[Any, Any], inputs: tuple[Array, Array]) -> tuple[tuple[Any, Any], None]:
        params, moments = state
        updates, moments = optimiser.update(jax.grad(loss)(params, *inputs), moments, params)
        return (optax.apply_updates(params, updates), moments), None

    keys = jax.random.split(key, len(rows) + 1)
    params = network.init(keys[0], batch(rows[0]))
    return jax.lax.scan(step, (params, optimiser.init(params)), (rows, keys[1:]))[0][0]
