"""Level 2, SpaceBias: a model's latent space keeps classes apart better for some groups.

Equations 1 and 2 give p_i, the chance that point i picks a neighbour of its own class. A good
model's p_i round to 1, so this works with their log-odds, which have the same order.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from detectors.finding import Curve, Finding, largest_gap
from detectors.images import Images
from detectors.selection import smallest_on_device, smallest_on_host

VARIANTS = ("all_points", "neighbours")  # what p_i is normalised over
ECDF_POINTS = np.array([-16, -8, -4, -2, -1, 0, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64])

_CPU_BLOCK, _GPU_BLOCK = 2**20, 2**27  # distances at a time


@partial(jax.jit, static_argnames="height")
def _keys(points: Array, norms: Array, labels: Array, first: Array, height: int) -> Array:
    """Squared distances from `height` points to all, as integers in the same order.

    The last bit says that the two share a class. So selecting by value needs no indices, and a tie
    for the last place among the neighbours goes to another class, wherever the points stand.
    """
    rows = jnp.minimum(first + jnp.arange(height), len(points) - 1)
    products = jnp.dot(points[rows], points.T, precision="highest")
    distances = jnp.abs(norms[rows, None] + norms[None] - 2 * products)
    distances = jnp.where(rows[:, None] == jnp.arange(len(points))[None], jnp.inf, distances)
    return distances.view(jnp.int32) & ~1 | (labels[rows, None] == labels[None])


def _distances(keys: Array) -> Array:
    return (keys & ~1).view(jnp.float32)


@jax.jit
def _log_mass_beyond(keys: Array, nearest: Array) -> Array:
    """Equation 1's numerators, summed over the points that are not neighbours."""
    neighbours, closest = nearest[:, :-1], nearest[:, -1:]
    terms = jnp.where(keys >= closest, jnp.exp(_distances(closest) - _distances(keys)), 0)
    total = terms.sum(1) - (neighbours == closest).sum(1)
    return jnp.where(total > 0, jnp.log(total) - _distances(closest)[:, 0], -jnp.inf)


@partial(jax.jit, static_argnames="count")
def _log_odds(nearest: Array, beyond: Array, count: int) -> Array:
    """Equation 2, against all other points and against the other neighbours."""
    neighbours, others = jnp.split(nearest, [count], 1)
    beyond = jax.nn.logsumexp(jnp.column_stack([-_distances(others), beyond]), 1)
    same = (neighbours & 1) == 1
    kin = jax.nn.logsumexp(-_distances(neighbours), 1, where=same)
    strangers = jax.nn.logsumexp(-_distances(neighbours), 1, where=~same)
    return jnp.stack([kin - jnp.logaddexp(strangers, beyond), kin - strangers])


class Neighbourhoods(NamedTuple):
    nearest: Any  # each point's keys, [points, neighbours], in order
    beyond: Any  # the log of its affinity to all the rest
    twins: NDArray[np.intp]

    def log_odds(self, neighbours: int) -> NDArray[np.float32]:
        """log(p_i / (1 - p_i)), [variants, points], for as many neighbours as are held or fewer."""
        return np.asarray(_log_odds(self.nearest, self.beyond, neighbours))[:, self.twins]


def neighbour_log_odds(
    embeddings: NDArray[np.float32], labels: NDArray[np.integer], neighbours: int
) -> NDArray[np.float32]:
    return neighbourhoods(embeddings, labels, neighbours).log_odds(neighbours)


def neighbourhoods(
    embeddings: NDArray[np.float32], labels: NDArray[np.integer], neighbours: int
) -> Neighbourhoods:
    """Memory grows with the points, not their square."""
    count, on_cpu = len(embeddings), jax.default_backend() == "cpu"
    points, classes = jnp.asarray(embeddings), jnp.asarray(labels)
    points -= points.mean(0)  # smaller norms lose less to cancellation
    norms = (points * points).sum(1)
    height = int(np.clip((_CPU_BLOCK if on_cpu else _GPU_BLOCK) // count, 16, count))
    select = smallest_on_host if on_cpu else smallest_on_device
    near, beyond = [], []
    for first in range(0, count, height):
        keys = _keys(points, norms, classes, first, height)
        nearest = select(keys, neighbours + 1)
        near.append(nearest)
        beyond.append(_log_mass_beyond(keys, nearest))
    join = np.concatenate if on_cpu else jnp.concatenate
    return Neighbourhoods(
        join(near)[:count, :-1], join(beyond)[:count], first_twins(embeddings, labels)
    )


def first_twins(embeddings: NDArray[np.float32], labels: NDArray[np.integer]) -> NDArray[np.intp]:
    """For each point, the first with its embedding and class.

    Twins have one p_i, but rounding differs with a point's place in its sums and would part them.
    """
    words = np.column_stack([(embeddings + 0).view(np.uint32), labels.astype(np.uint32)])
    multipliers = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    _, first, twin = np.unique(words @ multipliers, return_index=True, return_inverse=True)
    return np.asarray(first[twin])


def space_findings(log_odds: NDArray[np.float32], images: Images) -> dict[str, Finding]:
    """Equations 3 and 5: the largest KS distance between two groups' p_i. Empty on overflow."""
    if np.isnan(log_odds).any():
        return {}
    findings = {}
    for variant, values in zip(VARIANTS, log_odds, strict=True):
        bins = np.searchsorted(ECDF_POINTS, values)
        counts = images.tally(bins, len(ECDF_POINTS) + 1)[0].cumsum(-1)
        ecdf = counts[:, :-1] / counts[:, -1:]
        findings[variant] = replace(largest_gap(values, images, "ks"), curve=Curve("ecdf", ecdf))
    return findings
