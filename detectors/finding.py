"""What levels 1 to 3 each say of one model, and the comparison of groups that they share."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detectors.arrays import Floats
from detectors.images import Images
from detectors.ranks import (
    group_pairs,
    ks_distance,
    ks_p_value,
    rank_tests,
    sort_with_ties,
    wins,
)

_RANK_BINS = 128  # resamples compare the groups on this grid of pooled ranks


class Curve(NamedTuple):
    name: str
    points: Floats  # [groups, points]


@dataclass(frozen=True)
class Finding:
    statistic: float  # an effect size; verdicts rest on it
    resampled: Floats  # the statistic under each resample of the images
    p_value: float | None = None  # with Bonferroni's correction over the pairs of groups
    pair: tuple[int, int] | None = (
        None  # the groups furthest apart, the favoured first; None if tied
    )
    curve: Curve | None = None  # for a figure


def largest_gap(
    values: NDArray[np.generic], images: Images, test: Literal["ks", "mann_whitney"]
) -> Finding:
    """The two groups whose values differ most: by KS distance, or by rank-biserial correlation."""
    tests = rank_tests(values, images.groups)
    effects = tests.ks if test == "ks" else np.abs(tests.rank_biserial)
    top = effects.argmax()
    p = ks_p_value(effects[top], *tests.sizes[top]) if test == "ks" else tests.mann_whitney_p[top]
    first, second = tests.pairs[top].tolist()
    coarse = _resampled_effects(values, images, test)
    return Finding(
        statistic=float(effects[top]),
        resampled=effects[top] + coarse[1:] - coarse[0],
        p_value=min(1.0, float(p) * len(effects)),
        pair={1: (first, second), -1: (second, first)}.get(np.sign(tests.rank_biserial[top])),
    )


def _resampled_effects(values: NDArray[np.generic], images: Images, test: str) -> Floats:
    order, last = sort_with_ties(values)
    bins = np.empty_like(order)
    bins[order] = last * _RANK_BINS // len(order)
    counts = images.tally(bins, _RANK_BINS).cumsum(-1)
    a, b = (counts[:, side] for side in group_pairs(images.group_count).T)
    if test == "ks":
        return np.asarray(ks_distance(a, b).max(-1))
    return np.asarray(np.abs(2 * wins(a, b) / (a[..., -1] * b[..., -1]) - 1).max(-1))
