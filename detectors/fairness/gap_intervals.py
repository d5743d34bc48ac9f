"""The 95% intervals of gaps between groups, and of changes in them, from resampled rates."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from biaszoo.arrays import Floats
from biaszoo.detectors.fairness.rates import CONSTRAINTS, Constraint, Tally, mean_gap, widest_gap
from biaszoo.detectors.statistics.intervals import TAIL, Interval, Z


def plausible_rates(tally: Tally, draws: Tally, rate: str) -> Floats:
    """Resampled rates with Jeffreys' prior, or a rate of 0 or 1 in few rows would seem certain.

    The prior weighs as much as one identity, which also makes up for the bootstrap's narrowness
    when there are few.
    """
    hits, trials = draws.fraction(rate)
    prior = np.random.default_rng(1).gamma(0.5, size=(2, *hits.shape))
    more_hits, more_misses = prior * tally.identity_size(rate)
    rates = (hits + more_hits) / (trials + more_hits + more_misses)
    return np.asarray(np.where(np.isnan(tally.rate(rate)), np.nan, rates))


def gap_interval(
    rates: Floats, drawn: Floats, trials: Floats, n: int, widest: bool = False
) -> Interval:
    """Noise alone opens a gap, so the bootstrap's own lower end would accuse every classifier.

    A gap among some groups is also one among all. So the lower end is the best of those for the
    rates of at least 1, 10, 100... `trials`, and a tiny group's noise hides no gap between others.
    The gap is the mean over classes, or that of the `widest`.
    """
    summary = widest_gap if widest else mean_gap
    gap = float(summary(rates))
    if np.isnan(gap):
        return Interval(None, None, None, n)
    decades = np.floor(np.log10(np.where(trials > 0, trials, np.nan)))
    subsets = [decades >= least for least in np.unique(decades[trials > 0])]
    subsets = [kept for kept in subsets if _comparable(kept)]
    risk = 0.05 / max(2, len(subsets))  # Bonferroni's, and at most the interval's lower tail
    lows = [
        _least_gap(np.where(kept, rates, np.nan), np.where(kept, drawn, np.nan), risk, summary)
        * (1 if widest else _comparable(kept) / _comparable(trials > 0))
        for kept in subsets
    ]
    return Interval(gap, max(0.0, *lows), max(gap, float(np.quantile(summary(drawn), 1 - TAIL))), n)


def _comparable(measured: NDArray[np.bool_]) -> int:
    """The number of classes that two groups have."""
    return int(np.sum(measured.sum(0) > 1))


def _least_gap(
    rates: Floats, drawn: Floats, risk: float, summary: Callable[[Floats], Floats]
) -> float:
    """By the triangle inequality: the measured gap, less the gap among the rates' errors."""
    # A rate that chance took near 0 or 1 understates its error, so all take the largest variance.
    variance = drawn.mean(0) * (1 - drawn.mean(0))
    errors = (drawn - rates) * np.sqrt(np.fmax.reduce(variance) / variance)
    return float(summary(rates) - np.quantile(summary(errors), 1 - risk))


def constraint_gap(
    constraint: Constraint, tally: Tally, draws: Tally, widest: bool = False
) -> Interval:
    def joined(of: Callable[[str], Floats]) -> Floats:
        parts = [of(rate)[..., constraint.classes()] for rate in CONSTRAINTS[constraint.name]]
        return np.concatenate(parts, -1)

    drawn = joined(partial(plausible_rates, tally, draws))
    return gap_interval(
        joined(tally.rate), drawn, joined(tally.identities), int(tally.true.sum()), widest
    )


def change(
    measured: Floats, drawn: Floats, n: int, identities: float = np.inf, least: float = 0
) -> Interval:
    """A difference between two answers to the same `n` rows, with its percentile interval.

    That is widened to Student's where a group has few `identities`. It reaches at `least` so far
    each way, since resampling cannot move a rate that rests on one of them.
    """
    value, freedom = float(measured), max(identities - 1, 1)
    widening = stdtrit(freedom, 1 - TAIL) / Z * np.sqrt(1 + 2 / freedom)
    low, high = (value + widening * (np.quantile(drawn, [TAIL, 1 - TAIL]) - value)).tolist()
    return Interval(value, max(-1, min(low, value - least)), min(1, max(high, value + least)), n)
