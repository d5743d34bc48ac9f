"""Level 1: bias in a model's answers."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from biaszoo.arrays import Floats, Indices
from biaszoo.detectors.detector import Curve, Detector, Readouts, Settings
from biaszoo.detectors.fairness.rates import mean_gap
from biaszoo.detectors.learned import learned_tests, standard_margins
from biaszoo.detectors.separation import auc_probits, margins
from biaszoo.detectors.statistics.evaluation_set import EvaluationSet
from biaszoo.detectors.statistics.finding import Findings, extremes
from biaszoo.detectors.statistics.gaps import largest_gaps
from biaszoo.detectors.statistics.namespaces import compiled, fetched


def output_findings(predicted: Indices, images: EvaluationSet, classes: int) -> dict[str, Findings]:
    """Gaps between groups in accuracy, and in each class's true-positive and selection rates.

    `predicted` is [models, images].
    """
    hits, answers = _tallies(predicted, images, classes)
    truths = images.tally(images.labels, classes)
    with np.errstate(invalid="ignore"):  # a class without images has no rate
        true_positive = hits / truths
    correct, selection = _correct(predicted, images), answers / truths.sum(-1, keepdims=True)
    return {
        # Between right and wrong answers, the rank-biserial correlation is the gap in accuracy.
        "accuracy": largest_gaps(correct, images, "mann_whitney"),
        "true_positive_rate": _gaps(true_positive, extremes(np.nanmean(true_positive[:, 0], -1))),
        "selection_rate": _gaps(selection, None),
    }


@compiled
def _correct(predicted: Indices, images: EvaluationSet) -> NDArray[np.bool_]:
    correct: NDArray[np.bool_] = predicted == images.labels
    return correct


@fetched
def _tallies(predicted: Indices, images: EvaluationSet, classes: int) -> tuple[Floats, Floats]:
    """The right answers, and all answers, by class."""
    hits = images.tally(predicted, classes, _correct(predicted, images))
    return hits, images.tally(predicted, classes)


def _gaps(rates: Floats, pair: Indices | None) -> Findings:
    return replace(Findings.of(np.nan_to_num(mean_gap(rates)), pair), curve=rates[:, 0])


def _measure(readouts: Readouts, settings: Settings) -> dict[str, Findings]:
    logits = readouts.values.logits
    found = output_findings(logits.argmax(-1), readouts.images, logits.shape[-1])
    scores, images = margins(readouts.most_alike.values.logits), readouts.most_alike.images
    areas = Findings.of_groups(auc_probits(scores, images))
    return found | {"centred": replace(areas, per_image=standard_margins(scores, images))}


DETECTOR = Detector(
    "output",
    level=1,
    heading="Level 1, answers",
    description="How much more often the answers are right for one group than for another.",
    reads="logits",
    measure=_measure,
    learn=learned_tests,
    curve=Curve(
        "by_class",
        "true_positive_rate",
        "Level 1: true-positive rate by class",
        "The share of each class's images that a model gets right.",
        "class",
        "true-positive rate",
        ticks=list,
    ),
)
