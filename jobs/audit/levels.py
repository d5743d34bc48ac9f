"""From what a model computes to the findings of levels 1 to 3."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from detectors.activation import activation_findings, peak_activations
from detectors.finding import Finding
from detectors.images import Images
from detectors.output import output_findings
from detectors.space import neighbour_log_odds, space_findings
from detectors.spread import spread_finding
from jobs.audit.readings import Readings, Values, check_finite, check_measurable
from pipeline.errors import InputError

Findings = dict[str, dict[str, Finding]]  # by detector and variant


def all_levels(readings: Readings, images: Images, neighbours: int) -> Findings:
    scores, embedding, means = readings
    check_finite(scores, "the model's scores")
    found = {"output": output_findings(scores.argmax(1), images, scores.shape[1])}
    if embedding is not None:
        found["space"] = space_level(embedding, images, neighbours)
    if means:
        found["activation"] = activation_level(means, images)
    return found


def space_level(embedding: Values, images: Images, neighbours: int) -> dict[str, Finding]:
    check_measurable(embedding, "the embeddings")
    found = space_findings(neighbour_log_odds(embedding, images.labels, neighbours), images)
    if not found:
        raise InputError("the embeddings are so large that their distances overflow.")
    return found | {"spread": spread_finding([embedding], images)}


def activation_level(means: Sequence[Values], images: Images) -> dict[str, Finding]:
    peaks = np.asarray(peak_activations(list(map(jnp.asarray, means))))
    check_finite(peaks, "the activations")
    check_measurable(peaks[:, -1], "the last convolution's activations")
    return activation_findings(peaks, images) | {"spread": spread_finding(means, images)}
