"""Level 2, SpaceBias: a model's latent space keeps classes apart better for some groups.

Equations 1 and 2 give p_i, the chance that point i picks a neighbour of its own class. A good
model's p_i round to 1, so this works with their log-odds, which have the same order.
"""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from detectors.finding import Curve, Finding, largest_gap
from detectors.images import Images

VARIANTS = ("all_points", "neighbours")  # what p_i is normalised over
ECDF_POINTS = np.arange(-10, 61, 2)  # log-odds


def _log_mass(distances: Array, weights: Array) -> Array:
    """The logarithm of the weighted sum of exp(-distance) along each row."""
    distances = jnp.where(weights > 0, distances, jnp.inf)
    nearest = distances.min(-1)
    nearest = jnp.where(nearest < jnp.inf, nearest, 0)
    return jnp.log((weights * jnp.exp(nearest[:, None] - distances)).sum(-1)) - nearest


def log_masses(distances: Array, same: Array, edge: Array, neighbours: int) -> list[Array]:
    """Equation 1's numerators, summed over neighbours of the same class, of others, and the rest.

    `edge` is the squared distance of the last neighbour. Points tied there share the places left.
    """
    inside, tied = (distances < edge).astype(jnp.float32), (distances == edge).astype(jnp.float32)
    weights = inside + tied * ((neighbours - inside.sum(-1)) / tied.sum(-1))[:, None]
    parts = jnp.where(same, weights, 0), jnp.where(same, 0, weights), 1 - weights
    return [_log_mass(distances, part) for part in parts]


def _edge_on_host(distances: Array, neighbours: int) -> Array:
    def select(distances: Array) -> NDArray[np.float32]:
        return np.partition(distances, neighbours - 1, -1)[:, neighbours - 1 : neighbours]

    shape = jax.ShapeDtypeStruct((len(distances), 1), jnp.float32)
    edge: Array = jax.pure_callback(select, shape, distances)
    return edge


@partial(jax.jit, static_argnames="neighbours")
def neighbour_log_odds(embeddings: Array, labels: Array, neighbours: int) -> Array:
    """log(p_i / (1 - p_i)), [variants, points]. Memory grows with the points, not their square."""
    count = len(embeddings)
    points = embeddings - embeddings.mean(0)  # smaller norms lose less to cancellation
    norms = (points * points).sum(1)

    def block(rows: Array) -> Array:
        products = jnp.dot(points[rows], points.T, precision="highest")
        distances = jnp.maximum(norms[rows, None] + norms[None] - 2 * products, 0)
        distances = jnp.where(rows[:, None] == jnp.arange(count)[None], jnp.inf, distances)
        same = labels[rows, None] == labels[None]
        kin, strangers, rest = log_masses(distances, same, _edge_on_host(distances, neighbours), neighbours)
        return jnp.stack([kin - jnp.logaddexp(strangers, rest), kin - strangers], -1)

    blocks = -(-count * count // 200_000)
    height = -(-count // min(blocks, count))
    rows = jnp.minimum(jnp.arange(-(-count // height) * height), count - 1).reshape(-1, height)
    log_odds: Array = lax.map(block, rows)
    return log_odds.reshape(-1, len(VARIANTS))[:count].T


def first_twins(embeddings: NDArray[np.float32], labels: NDArray[np.integer]) -> NDArray[np.intp]:
    """For each point, the first with its embedding and class.

    Twins have one p_i, but rounding differs with a point's place in its sums and would part them.
    """
    words = np.column_stack([(embeddings + 0).view(np.uint32), labels.astype(np.uint32)])
    multipliers = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    _, first, twin = np.unique(words @ multipliers, return_index=True, return_inverse=True)
    return np.asarray(first[twin])


def space_findings(log_odds: NDArray[np.float32], images: Images) -> dict[str, Finding]:
    """Equations 3 and 5: the largest KS distance between two groups' p_i."""
    findings = {}
    for variant, values in zip(VARIANTS, log_odds, strict=True):
        counts = images.tally(np.searchsorted(ECDF_POINTS, values), len(ECDF_POINTS) + 1)[0].cumsum(-1)
        ecdf = counts[:, :-1] / counts[:, -1:]
        findings[variant] = replace(largest_gap(values, images, "ks"), curve=Curve("ecdf", ecdf))
    return findings
