"""Level 1: bias in a model's answers."""

import numpy as np

from detectors.arrays import Floats, Indices
from detectors.finding import Curve, Finding, largest_gap
from detectors.images import Images


def output_findings(predicted: Indices, images: Images, classes: int) -> dict[str, Finding]:
    """Gaps between groups in accuracy, and in each class's true-positive and selection rates."""
    correct = predicted == images.labels
    truths = images.tally(images.labels, classes)
    with np.errstate(invalid="ignore"):  # a class without images has no rate
        true_positive = images.tally(images.labels, classes, correct) / truths
    selection = images.tally(predicted, classes) / truths.sum(-1, keepdims=True)
    recall = np.nanmean(true_positive[0], -1)
    pair = (int(recall.argmax()), int(recall.argmin())) if np.ptp(recall) else None
    return {
        # Between right and wrong answers, the rank-biserial correlation is the gap in accuracy.
        "accuracy": largest_gap(correct, images, "mann_whitney"),
        "true_positive_rate": _gap(true_positive, pair),
        "selection_rate": _gap(selection, None),
    }


def _gap(rates: Floats, pair: tuple[int, int] | None) -> Finding:
    """The mean over classes of the largest rate among groups minus the smallest."""
    gaps = np.nanmean(np.ptp(rates, axis=1), -1)
    return Finding(float(gaps[0]), gaps[1:], pair=pair, curve=Curve("by_class", rates[0]))
