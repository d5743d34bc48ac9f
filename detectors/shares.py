"""How much of a model's training images came from each group.

The centred tests' values are weighed into one score for each group. Models of known shares tell
how that score is spread at each share. A model's interval holds the shares at which its score is
among the usual 95%. That is Neyman's construction, which covers whatever the true share is.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from biaszoo.arrays import Floats
from biaszoo.detectors.statistics.calibration import PoolShares, centred_values, pool_widening
from biaszoo.detectors.statistics.finding import Findings
from biaszoo.detectors.statistics.intervals import TAIL, Interval, proportion

_FEWEST_MODELS = 5  # of a severity, and for the score's spread at a share
_FEWEST_SEVERITIES = 3  # with the unbiased one
_LEAST_SHARE = 0.01  # added before a logarithm
_DECIMALS = 3


class Shares(NamedTuple):
    """Estimates and the ends of their 95% intervals, each [models, groups]."""

    value: Floats
    low: Floats
    high: Floats

    def coverage(self, true: Floats, models: NDArray[np.bool_]) -> Interval:
        """How often these models' intervals hold the truth. A model's groups count as one."""
        true = true.round(_DECIMALS)
        holds = (self.low <= true) & (true <= self.high)
        return proportion(float(holds[models].mean()), int(models.sum()))


def share_evidence(findings: Findings) -> Floats | None:
    """What a measured test adds to the score, [models, measures, groups].

    Learned tests are not for this: they flatter the models that set the intervals.
    """
    if findings.by_group is None:
        return None
    layers = [] if findings.by_layer is None else [findings.by_layer[:, 0].swapaxes(1, 2)]
    return np.concatenate([findings.by_group[:, :1], *layers], 1)


def estimate_shares(
    evidence: list[Floats],
    true: Floats,
    taught: NDArray[np.bool_],
    unbiased: NDArray[np.bool_],
    pools: PoolShares,
) -> Shares | None:
    """Learns from the `true` shares of the models marked `taught`, and estimates every model's.

    None unless those have two severities besides the `unbiased` ones.
    """
    known = true[taught].round(_DECIMALS)
    severities = np.unique(known.max(1), return_counts=True)[1] >= _FEWEST_MODELS
    if not evidence or not unbiased.any() or severities.sum() < _FEWEST_SEVERITIES:
        return None
    values = centred_values(np.concatenate(evidence, 1), unbiased).swapaxes(1, 2)
    logs = np.log(known + _LEAST_SHARE)
    targets = logs - logs.mean(1, keepdims=True)
    # All groups share these few weights, which leaves no room to learn a pool of images.
    scores = values @ np.linalg.lstsq(values[taught].reshape(targets.size, -1), targets.ravel())[0]
    # The more of a model's images come from one group, the more it shares with its family.
    shared = np.minimum(pools.unbiased * known.shape[1] * np.square(known).sum(1), pools.biased)
    shares, lowest, usual, highest = _usual_scores(scores[taught], known, pool_widening(shared))
    return Shares(
        np.asarray(np.interp(scores, usual, shares)),
        np.asarray(np.interp(scores, highest, shares, left=0)),
        np.asarray(np.interp(scores, lowest, shares, right=1)),
    )


def _usual_scores(scores: Floats, known: Floats, widening: Floats) -> tuple[Floats, ...]:
    """The known shares, and at each the low end, mean and high end of a new model's score.

    All rise with the share, so that they can be read backwards.
    """
    shares, place, counts = np.unique(known.ravel(), return_inverse=True, return_counts=True)
    means = np.bincount(place, scores.ravel()) / counts
    errors = (scores - means[place].reshape(scores.shape)) * widening[:, None]
    kept = counts >= _FEWEST_MODELS
    squares, n = np.bincount(place, errors.ravel() ** 2)[kept], counts[kept]
    reach = special.stdtrit(n - 1, 1 - TAIL) * np.sqrt(squares / (n - 1) * (1 + 1 / n))
    usual = optimize.isotonic_regression(means[kept], weights=n).x
    lowest = np.minimum.accumulate((np.minimum(usual, means[kept]) - reach)[::-1])[::-1]
    highest = np.maximum.accumulate(np.maximum(usual, means[kept]) + reach)
    return shares[kept], lowest, usual, highest
