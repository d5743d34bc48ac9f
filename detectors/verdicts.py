"""From statistics to verdicts: a threshold set on unbiased models, and rates with intervals."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from detectors.arrays import Floats

Z = 1.959964  # all intervals are 95%
_DRAWS = 1000


class Estimate(NamedTuple):
    value: float
    low: float | None
    high: float | None
    n: int


def models_needed(false_positive_rate: float) -> int:
    """The fewest unbiased models that can set a threshold for this rate."""
    return math.ceil(1 / false_positive_rate - 1e-9) - 1


def threshold(unbiased: Floats, false_positive_rate: float) -> Floats:
    """The value along the last axis that a new unbiased model exceeds at no more than this rate."""
    rank = math.ceil((unbiased.shape[-1] + 1) * (1 - false_positive_rate) - 1e-9)
    return np.partition(unbiased, rank - 1, -1)[..., rank - 1]


def proportion(value: float, n: float) -> Estimate:
    """With Wilson's interval."""
    centre = (value + Z**2 / (2 * n)) / (1 + Z**2 / n)
    reach = Z * math.sqrt(value * (1 - value) / n + Z**2 / (4 * n**2)) / (1 + Z**2 / n)
    return Estimate(
        value, min(value, max(0, centre - reach)), max(value, min(1, centre + reach)), round(n)
    )


def share_of(hits: NDArray[np.bool_]) -> Estimate:
    return proportion(float(hits.mean()), len(hits))


def balanced_accuracy(truth: NDArray[np.intp], predicted: NDArray[np.intp]) -> Estimate:
    """The mean of the classes' accuracies, so that chance does not depend on their sizes."""
    classes, sizes = np.unique(truth, return_counts=True)
    value = float(np.mean([np.mean(predicted[truth == label] == label) for label in classes]))
    return proportion(value, len(classes) ** 2 / np.sum(1 / sizes))._replace(n=len(truth))


def _image_shifts(resampled: Floats) -> Floats:
    """How each resample of the images moves all these models at once, from [models, resamples].

    What it does to one model alone is already in the spread between models. Counting that again,
    or the bootstrap's upward bias for a largest gap, would push every interval to one side.
    """
    return np.asarray(resampled.mean(0) - resampled.mean())


def mean_of(values: Floats, resampled: Floats | None = None, most: float = 1) -> Estimate:
    """A mean over models, of values from 0 to `most`. `resampled` adds the images' error."""
    mean, n = float(values.mean()), len(values)
    if n < 2:
        return Estimate(mean, None, None, n)
    from_models = stdtrit(n - 1, 0.975) * values.std(ddof=1) / math.sqrt(n)
    from_images = 0 if resampled is None else Z * _image_shifts(resampled).std(ddof=1)
    reach = math.hypot(from_models, from_images)
    return Estimate(mean, max(0, mean - reach), min(most, mean + reach), n)


class Calibration:
    """A threshold, and how far it would move with other unbiased models and other images."""

    def __init__(self, unbiased: Floats, resampled: Floats, false_positive_rate: float) -> None:
        self._rng, n = np.random.default_rng(0), len(unbiased)
        redrawn = threshold(self._rng.choice(unbiased, (_DRAWS, n)), false_positive_rate)
        self._cuts = redrawn + np.resize(_image_shifts(resampled), _DRAWS)
        cut = float(threshold(unbiased, false_positive_rate))
        self.threshold = _spanning(Estimate(cut, cut, cut, n), self._cuts.clip(0, 1))

    def flags(self, statistics: Floats) -> NDArray[np.bool_]:
        return statistics > self.threshold.value

    def flag_rate(self, statistics: Floats, resampled: Floats) -> Estimate:
        """The share of these models flagged. Its interval redraws them too."""
        n, cuts = len(statistics), self._cuts - np.resize(_image_shifts(resampled), _DRAWS)
        rates = 1 - np.searchsorted(np.sort(statistics), cuts, "right") / n
        return _spanning(share_of(self.flags(statistics)), self._rng.binomial(n, rates) / n)


def _spanning(estimate: Estimate, draws: Floats) -> Estimate:
    """Widens an interval to cover the bootstrap's, which alone has no width at 0% or 100%."""
    ends: list[Any] = [*np.quantile(draws, [0.025, 0.975]).tolist(), estimate.low, estimate.high]
    return estimate._replace(low=min(ends), high=max(ends))
