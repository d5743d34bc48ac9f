"""Level 3, ActivationBias: a model answers more strongly to the groups that it knows well."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from biaszoo.arrays import Floats, Values
from biaszoo.detectors.detector import Curve, Detector, Readouts, Settings
from biaszoo.detectors.layers import layer_measures, layer_tests
from biaszoo.detectors.separation import class_separations
from biaszoo.detectors.spread import SPREAD_DESCRIPTION, spread_findings
from biaszoo.detectors.statistics.evaluation_set import EvaluationSet
from biaszoo.detectors.statistics.finding import Findings, measured
from biaszoo.detectors.statistics.gaps import largest_gaps
from biaszoo.detectors.statistics.namespaces import compiled, namespace


def peak_activations(means: Sequence[Values]) -> Values:
    """Equation 8: each image's largest spatial mean among a layer's feature maps.

    From equation 7's means, [..., images, filters] per layer, to [..., images, layers].
    """
    peaks: Values = namespace(means[0]).stack([layer.max(-1) for layer in means], -1)
    return peaks


def activation_findings(peaks: Values, images: EvaluationSet) -> Findings:
    """Equations 9 and 10 at the last convolution, from [models, images, layers]."""
    last, means = _last_and_means(peaks, images)
    return replace(largest_gaps(last, images, "mann_whitney"), curve=np.asarray(means))


@compiled
def _last_and_means(peaks: Values, images: EvaluationSet) -> tuple[Values, Floats]:
    """The last layer's, NaN if any layer overflows, and each group's mean in every layer."""
    xp = namespace(peaks)
    sound = xp.isfinite(peaks).all((1, 2))
    means = [peaks[:, rows].mean(1, dtype=float) for rows in images.group_rows]
    return xp.where(sound[:, None], peaks[..., -1], np.nan), xp.stack(means, 1)


def _measure(readouts: Readouts, settings: Settings) -> dict[str, Findings]:
    peaks = peak_activations(readouts.values.activations)
    layers, images = readouts.most_alike.values.activations, readouts.most_alike.images
    by_layer = layer_measures(layers, images)
    separations = Findings.of_groups(class_separations(layers[-1], images))
    tests = {
        "last_layer": activation_findings(peaks, readouts.images),
        "spread": spread_findings(by_layer[..., : len(layers)].mean(-1)),
        "centred": replace(separations, by_layer=by_layer),
    }
    return measured(tests)


def _layer_numbers(classes: Sequence[str]) -> Iterator[int]:
    return count(1)


DETECTOR = Detector(
    "activation",
    level=3,
    heading="Level 3, activations",
    description="How much more strongly the last convolution answers to one group than another. "
    + SPREAD_DESCRIPTION,
    reads="activations",
    measure=_measure,
    learn=layer_tests,
    curve=Curve(
        "by_layer",
        "last_layer",
        "Level 3: activations by layer",
        "The mean over images of the largest spatial mean among a layer's feature maps.",
        "convolution",
        "activation",
        ticks=_layer_numbers,
        most=np.inf,
    ),
)
