"""Verdicts by a threshold set on unbiased models, for sweeps and audits alike."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biaszoo.arrays import Floats
from biaszoo.detectors.statistics.finding import Findings, extremes
from biaszoo.detectors.statistics.intervals import TAIL, Interval, image_shifts, share_of

_DRAWS = 1000
# Of the variance between models trained on fresh images, the part that is due to the images and
# not to the seed. It is about the largest that benchmarks/false_positives.py measures.
_DUE_TO_IMAGES = 0.5


class PoolShares(NamedTuple):
    """The share of its training images that a first-half model has in common with another."""

    unbiased: float = 0
    biased: float = 0  # the largest in any family, for estimates of shares
    groups_are_dealt: bool = False  # at random, as the digits' colours are

    def of(self, findings: Findings) -> float:
        """The one that a test's threshold allows for.

        Unbiased models lean to no dealt group. A pool then turns the direction of their gaps, and
        hardly their size, which is all that a test without centring reads.
        """
        return 0 if self.groups_are_dealt and not findings.is_centred else self.unbiased


def models_needed(false_positive_rate: float) -> int:
    """The fewest unbiased models that can set a threshold for this rate."""
    return math.ceil(1 / false_positive_rate - 1e-9) - 1


def threshold(unbiased: Floats, false_positive_rate: float) -> Floats:
    """The value along the last axis that a new unbiased model exceeds at no more than this rate."""
    rank = _rank(unbiased.shape[-1], false_positive_rate)
    return np.partition(unbiased, rank - 1, -1)[..., rank - 1]


def _rank(models: int, false_positive_rate: float) -> int:
    return math.ceil((models + 1) * (1 - false_positive_rate) - 1e-9)


def centred_values(by_group: Floats, unbiased: NDArray[np.bool_]) -> Floats:
    """[models, any, groups], less the groups' mean, and less what unbiased models give.

    An unbiased model is compared with the others, as a new model is, so that a threshold on it
    suits a new one.
    """
    values = by_group - by_group.mean(-1, keepdims=True)
    own = unbiased[:, None, None]
    values -= (values[unbiased].sum(0) - own * values) / np.maximum(unbiased.sum() - own, 1)
    return np.asarray(values)


def centred(findings: Findings, unbiased: NDArray[np.bool_]) -> Findings:
    """Turns values per group into the largest gap that unbiased models do not have too.

    Groups of images differ by nature, and a raw gap mostly measures that.
    """
    if findings.by_group is None:
        return findings
    values = centred_values(findings.by_group, unbiased)
    gaps, pair = np.ptp(values, axis=-1), extremes(values[:, 0])
    found = replace(findings, statistic=gaps[:, 0], resampled=gaps[:, 1:], pair=pair)
    return replace(found, by_group=None, per_image=None, by_layer=None, is_centred=True)


def pool_widening(pool_share: float | Floats) -> Any:
    """How much further from these models' mean a model falls if it draws from another pool.

    Models that each draw `pool_share` of one pool of images lack the pool's own part of the
    variance. One from another pool differs from them by both pools' parts.
    """
    pools_part = _DUE_TO_IMAGES * pool_share
    return np.sqrt((1 + pools_part) / (1 - pools_part))


class Calibration:
    """A threshold, and how far it would move with other unbiased models and other images.

    `most` is the largest value that the statistic can take. The threshold's distance from `origin`
    grows by `pool_widening(pool_share)`.
    """

    def __init__(
        self,
        unbiased: Floats,
        resampled: Floats,
        false_positive_rate: float,
        most: float = 1,
        pool_share: float = 0,
        origin: float = 0,
    ) -> None:
        self._rng, n = np.random.default_rng(0), len(unbiased)
        widening = pool_widening(pool_share)
        widened = unbiased + (widening - 1) * (unbiased - origin)
        one_pool = unbiased.std() * math.sqrt((widening**2 - 1) / 2)
        self._pool_shifts = np.random.default_rng(1).normal(0, one_pool, _DRAWS)
        rank = _rank(n, false_positive_rate)  # a bootstrap's order statistic has this distribution
        redrawn = np.sort(widened)[(n * self._rng.beta(rank, n + 1 - rank, _DRAWS)).astype(int)]
        self._cuts = redrawn + np.resize(image_shifts(resampled), _DRAWS) + self._pool_shifts
        self._cut = cut = float(threshold(widened, false_positive_rate))
        self.threshold = _spanning(Interval(cut, cut, cut, n), self._cuts.clip(0, most))

    def flags(self, statistics: Floats) -> NDArray[np.bool_]:
        return statistics > self._cut

    def flag_rate(self, statistics: Floats, resampled: Floats) -> Interval:
        """The share of these models flagged. Its interval redraws them too."""
        n, cuts = len(statistics), self._cuts - np.resize(image_shifts(resampled), _DRAWS)
        cuts -= self._pool_shifts[::-1]  # these models' own pool
        rates = 1 - np.searchsorted(np.sort(statistics), cuts, "right") / n
        return _spanning(share_of(self.flags(statistics)), self._rng.binomial(n, rates) / n)


def _spanning(estimate: Interval, draws: Floats) -> Interval:
    """Widens an interval to cover the bootstrap's, which alone has no width at 0% or 100%."""
    ends: list[Any] = [*np.quantile(draws, [TAIL, 1 - TAIL]).tolist(), estimate.low, estimate.high]
    return replace(estimate, low=min(ends), high=max(ends))


class Verdicts(NamedTuple):
    threshold: Interval
    flagged: NDArray[np.bool_]  # of every model
    rates: dict[str, Interval]  # the share flagged of each tested set of models


def judge(
    findings: Findings,
    unbiased: NDArray[np.bool_],
    tested: Mapping[str, NDArray[np.bool_]],
    false_positive_rate: float,
    most: float = 1,
    pool_share: float = 0,
) -> Verdicts | None:
    """Sets the threshold on the models marked `unbiased`. None if those are too few.

    `pool_share` is the share of their training images that two of those models have in common. The
    threshold then holds for models trained on other images, and intervals cover other pools.
    """
    if unbiased.sum() < models_needed(false_positive_rate):
        return None
    statistic, resampled = findings.statistic, findings.resampled
    most = max(most, findings.most)
    origin = 0 if findings.is_centred else float(np.median(statistic[unbiased]))
    calibration = Calibration(
        statistic[unbiased], resampled[unbiased], false_positive_rate, most, pool_share, origin
    )
    rates = {n: calibration.flag_rate(statistic[own], resampled[own]) for n, own in tested.items()}
    return Verdicts(calibration.threshold, calibration.flags(statistic), rates)
