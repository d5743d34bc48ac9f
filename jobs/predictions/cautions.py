"""What a correction's headline figures do not show."""

from itertools import compress

import numpy as np

from biaszoo.arrays import Floats
from biaszoo.detectors.fairness.class_order import at_chance
from biaszoo.detectors.fairness.correction import Correction
from biaszoo.detectors.fairness.rates import Tally, Truth, class_gaps
from biaszoo.detectors.fairness.rule import Rule
from biaszoo.detectors.statistics.intervals import TAIL
from biaszoo.jobs.predictions.results import Change, Stage
from biaszoo.pipeline.tables.names import listed

_FEW_ROWS = 30


def hardly_helps(stages: dict[str, Stage], changes: dict[str, Change]) -> bool:
    """Whether the blind correction closes under a quarter of what the aware one does."""
    start, aware, blind = (stages[name].gap.value or 0 for name in ("calibrated", "aware", "gap"))
    return changes["aware"].gap.sign() > 0 and start - blind < (start - aware) / 4


def cannot_guess(correction: Correction, calibrated: Floats, truth: Truth) -> bool:
    assert isinstance(correction, Rule)
    assert correction.guess is not None
    chances = correction.guess(np.log(calibrated.T))
    guessed = (chances / chances.mean(1, keepdims=True)).argmax(0)
    groups = Truth(truth.groups, np.zeros_like(guessed), (1, len(chances)), truth.identities)
    return at_chance(groups, guessed)


def scarce(fitting_rows: Floats, classes: list[str]) -> list[str]:
    scarce = fitting_rows.min(0) < _FEW_ROWS
    if not scarce.any():
        return []
    return [
        f"A group has under {_FEW_ROWS} fitting rows of "
        f"{listed(compress(classes, scarce))}, too few to correct well. "
        "Merging rare classes or groups helps."
    ]


def widened(given: Tally, corrected: Tally, classes: list[str]) -> list[str]:
    """A mean over classes can fall while one class's gap grows. The tallies are paired draws."""
    before, after = (class_gaps(draws.rate("true_positive_rate")) for draws in (given, corrected))
    if not (wider := list(compress(classes, np.quantile(after - before, TAIL, axis=0) > 0))):
        return []
    return [f"The correction widens the gap in true-positive rate for {listed(wider)}."]


def sacrificed(given: Tally, corrected: Tally, classes: list[str]) -> list[str]:
    """A gap also closes when every group is served equally badly."""
    halved = corrected.correct.sum(0) < given.correct.sum(0) / 2
    if not halved.any():
        return []
    return [
        f"The correction finds under half as many rows of {listed(compress(classes, halved))} as "
        "the classifier did. Calibration and accuracy both favour the common classes."
    ]
