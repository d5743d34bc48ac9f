"""Level 4, WeightBias: fits a network that names another's bias from its weights."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from numpy.typing import NDArray

from biaszoo.arrays import Indices
from biaszoo.detectors.weights.blocks import BLOCKS, DetectorSpec
from biaszoo.detectors.weights.inputs import Inputs

_BATCH = 32
_TARGET = 4  # the lead in logits that a squared loss asks of the right class
_READ_AT_ONCE = 64
_OPTIMISER = optax.chain(optax.scale_by_adam(), optax.add_decayed_weights(0.05))


@dataclass(frozen=True)
class WeightDetector:
    spec: DetectorSpec
    params: Any
    scales: NDArray[np.float32]  # of its inputs

    def logits(self, inputs: Inputs) -> NDArray[np.float32]:
        """[models, classes]."""
        count, inputs = len(inputs[-1]), jax.device_put(inputs)
        rows = np.pad(np.arange(count), (0, -count % _READ_AT_ONCE)).reshape(-1, _READ_AT_ONCE)
        read = [_read(self.spec, self.params, _batch(inputs, self.scales, r)) for r in rows]
        return np.concatenate(read)[:count]


@dataclass(frozen=True)
class Learner:
    """A detector in training. It takes its models a part at a time, so they need not fit memory."""

    detector: WeightDetector
    moments: Any
    rates: NDArray[np.float32]  # of the steps still to take
    seed: int
    squared: bool

    @classmethod
    def start(
        cls,
        spec: DetectorSpec,
        sample: Inputs,
        models: int,
        epochs: int,
        seed: int,
        squared: bool = False,
    ) -> "Learner":
        """For `models` in all, of which `sample` are some.

        Cross-entropy stops teaching once the classes are apart. A `squared` loss goes on to take
        the noise out of the logits, which a threshold on them needs.
        """
        scales, block = sample.scales(), BLOCKS[spec.block]
        first = jax.tree.map(lambda x: x[:1], sample)
        params, moments = _start(spec, _batch(first, scales, np.zeros(1, int)), seed)
        steps = block.steps(epochs * models // _BATCH, flagging=squared)
        schedule = optax.warmup_cosine_decay_schedule(0, block.peak_rate, steps // 20, steps)
        rates = np.asarray(schedule(np.arange(steps)))
        return cls(WeightDetector(spec, params, scales), moments, rates, seed, squared)

    def partial_fit(self, inputs: Inputs, labels: Indices, parts_left: int = 1) -> "Learner":
        """After an even share of the steps left, with every class drawn equally often."""
        rates, rest = np.split(self.rates, [len(self.rates) // parts_left])
        rng, chances = (
            np.random.default_rng([self.seed, len(rest)]),
            1 / np.bincount(labels)[labels],
        )
        batches = rng.choice(len(labels), (len(rates), _BATCH), p=chances / chances.sum())
        detector, inputs = self.detector, jax.device_put(inputs)
        state = detector.params, self.moments
        for rows, rate, seed in zip(
            batches, rates, rng.integers(2**31, size=len(rates)), strict=True
        ):
            batch = _batch(inputs, detector.scales, rows)
            state = _step(detector.spec, self.squared, state, batch, labels[rows], rate, seed)
        params, moments = jax.device_get(state)
        return replace(self, detector=replace(detector, params=params), moments=moments, rates=rest)


@jax.jit
def _batch(inputs: Inputs, scales: Array, rows: Array) -> Inputs:
    """Apart from the step, which is slow to compile and so must not depend on the models' count."""
    return inputs.batch(scales, rows)


@partial(jax.jit, static_argnums=0)
def _start(spec: DetectorSpec, one: Inputs, seed: Array) -> tuple[Any, Any]:
    params = spec.network.init(jax.random.key(seed), *jax.tree.map(lambda x: x[0], one), False)
    return params, _OPTIMISER.init(params)


def _logits(spec: DetectorSpec, params: Any, batch: Inputs, key: Array | None = None) -> Array:
    def one(model: Inputs, key: Array | None) -> Array:
        return jnp.asarray(spec.network.apply(params, *model, key is not None, rngs=key))

    return jax.vmap(one)(batch, None if key is None else jax.random.split(key, len(batch[-1])))


@partial(jax.jit, static_argnums=0)
def _read(spec: DetectorSpec, params: Any, batch: Inputs) -> Array:
    return _logits(spec, params, batch)


@partial(jax.jit, static_argnums=(0, 1))
def _step(
    spec: DetectorSpec,
    squared: bool,
    state: tuple[Any, Any],
    batch: Inputs,
    labels: Array,
    rate: Array,
    seed: Array,
) -> tuple[Any, Any]:
    def loss(params: Any) -> Array:
        logits = _logits(spec, params, batch, jax.random.key(seed))
        if squared:
            targets = _TARGET * (jax.nn.one_hot(labels, spec.classes) - 1 / spec.classes)
            return jnp.mean((logits - targets) ** 2)
        return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(logits, labels))

    params, moments = state
    directions, moments = _OPTIMISER.update(jax.grad(loss)(params), moments, params)
    return optax.tree.add_scale(params, -rate, directions), moments
