"""Means and rates with their 95% intervals."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from biaszoo.arrays import Floats

TAIL = 0.025  # all intervals are 95%: the chance that one lies above the truth
Z = 1.959964


@dataclass(frozen=True)
class Interval:
    """A `value`, its 95% interval from `low` to `high`, and the `n` things that it was measured on.

    A count or a lone value has no ends. With nothing to measure on, `value` is None too.
    """

    value: float | None
    low: float | None
    high: float | None
    n: int

    def over(self, n: int) -> "Interval":
        return replace(self, n=n)

    def sign(self) -> int:
        """0 unless the whole interval is on one side of zero."""
        return ((self.low or 0) > 0) - ((self.high or 0) < 0)


def proportion(value: float, n: float) -> Interval:
    """With Wilson's interval."""
    centre = (value + Z**2 / (2 * n)) / (1 + Z**2 / n)
    reach = Z * math.sqrt(value * (1 - value) / n + Z**2 / (4 * n**2)) / (1 + Z**2 / n)
    return Interval(
        value, min(value, max(0, centre - reach)), max(value, min(1, centre + reach)), round(n)
    )


def share_of(hits: NDArray[np.bool_]) -> Interval:
    return proportion(float(hits.mean()), len(hits))


def balanced_accuracy(truth: NDArray[np.intp], predicted: NDArray[np.intp]) -> Interval:
    """The mean of the classes' accuracies, so that chance does not depend on their sizes."""
    classes, sizes = np.unique(truth, return_counts=True)
    value = float(np.mean([np.mean(predicted[truth == label] == label) for label in classes]))
    return proportion(value, float(len(classes) ** 2 / np.sum(1 / sizes))).over(len(truth))


def auroc(biased: Floats, unbiased: Floats) -> Interval:
    """The chance that a biased model scores above an unbiased one, with ties as half.

    The interval is Wilson's, on as many models as give Hanley and McNeil's variance.
    """
    ordered, m, n = np.sort(unbiased), len(biased), len(unbiased)
    below = np.searchsorted(ordered, biased, "left") + np.searchsorted(ordered, biased, "right")
    area = float(below.mean() / (2 * n))
    shared = ((m + n) / 2 - 1) * ((1 - area) / (2 - area) + area / (1 + area))
    return proportion(area, m * n / (1 + shared)).over(m + n)


def image_shifts(resampled: Floats) -> Floats:
    """How each resample of the images moves all these models at once, from [models, resamples].

    What it does to one model alone is already in the spread between models. Counting that again,
    or the bootstrap's upward bias for a largest gap, would push every interval to one side.
    """
    return np.asarray(resampled.mean(0) - resampled.mean())


def mean_of(values: Floats, resampled: Floats | None = None, most: float = 1) -> Interval:
    """A mean over models, of values from 0 to `most`. `resampled` adds the images' error."""
    mean, n = float(values.mean()), len(values)
    if n < 2:
        return Interval(mean, None, None, n)
    from_models = stdtrit(n - 1, 1 - TAIL) * values.std(ddof=1) / math.sqrt(n)
    from_images = 0 if resampled is None else Z * image_shifts(resampled).std(ddof=1)
    reach = math.hypot(from_models, from_images)
    return Interval(mean, max(0, mean - reach), min(most, mean + reach), n)
