"""One Adam step of one model. Everything else in this package makes it fast."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from pipeline.models.networks import Variables
from pipeline.training.forward import Forward


class State(NamedTuple):
    variables: Variables
    moments: optax.OptState
    key: Array  # the model's seed
    steps: Array  # taken so far


def starting_state(variables: Variables, key: Array) -> State:
    return State(variables, optax.scale_by_adam().init(variables["params"]), key, jnp.int32(0))


def train_step(
    forward: Forward, state: State, pixels: Array, labels: Array, learning_rate: Array
) -> tuple[State, Array]:
    """The next state and this minibatch's loss."""
    steps = state.steps + 1

    def loss(params: optax.Params) -> tuple[Array, Variables]:
        dropout_key = jax.random.fold_in(state.key, steps)
        logits, statistics = forward({**state.variables, "params": params}, pixels, dropout_key)
        targets = jax.nn.one_hot(labels, logits.shape[-1])
        return optax.softmax_cross_entropy(logits, targets).mean(), statistics

    params = state.variables["params"]
    (value, statistics), gradients = jax.value_and_grad(loss, has_aux=True)(params)
    directions, moments = optax.scale_by_adam().update(gradients, state.moments)
    params = optax.tree.add_scale(params, -learning_rate, directions)
    return State({"params": params, **statistics}, moments, state.key, steps), value
