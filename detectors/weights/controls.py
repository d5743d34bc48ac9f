"""Level 4's control with labels that say nothing: dealing them, and scoring it."""

from dataclasses import replace

import numpy as np

from biaszoo.arrays import Indices
from biaszoo.detectors.statistics.intervals import TAIL, Interval, balanced_accuracy, mean_of


def shuffled(labels: Indices, seed: int) -> Indices:
    """Labels dealt so that each true class holds all of them evenly.

    A plain shuffle leaves each class a majority label, which a detector then learns.
    """
    order = np.lexsort((np.random.default_rng(seed).random(len(labels)), labels))
    dealt = np.empty_like(labels)
    dealt[order] = np.arange(len(labels)) % (labels.max() + 1)
    return dealt


def accuracy_over_families(truth: Indices, predicted: Indices) -> Interval:
    """Balanced accuracy, with an interval that counts each family as one observation.

    A family's models look alike, so even a meaningless detector gives most of them one answer,
    right or wrong by luck. With under four families, luck can name them all.
    """
    found = balanced_accuracy(truth, predicted)
    right = np.array([np.mean(predicted[truth == label] == label) for label in np.unique(truth)])
    count, families = len(right), mean_of(right)
    lows = [found.low or 0, families.low or 0, *[1 / count] * (count**-count > TAIL)]
    return replace(found, low=min(lows), high=max(found.high or 0, families.high or 0))
