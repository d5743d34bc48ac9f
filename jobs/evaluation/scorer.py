"""Levels 1 to 3 for one stored model at a time, on the held-out images."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from detectors.activation import activation_findings, peak_activations
from detectors.finding import Finding
from detectors.images import Images
from detectors.output import output_findings
from detectors.space import Neighbourhoods, neighbourhoods, space_findings
from detectors.spread import spread_finding
from jobs.evaluation.design import evaluation_rows
from jobs.sweep.experiment import Experiment
from pipeline.data.digits import in_every_colour
from pipeline.models.networks import Variables, build_network
from pipeline.training.device import Reader, tuned_reader

_MATCHED_DIGITS = 1024


def _readings(reader: Reader, variables: Variables, chunks: Array) -> list[Array]:
    """Each image's class, embedding, peak activations, and the means of each layer's maps."""

    def read(pixels: Array) -> list[Array]:
        logits, embedding, activations = reader.readout(variables, pixels)
        return [logits.argmax(-1), embedding, peak_activations(activations), *activations]

    return [x.reshape(-1, *x.shape[2:]) for x in lax.map(read, chunks)]


class Scorer:
    """Shows a model all its images in one pass: the evaluation's, then matched, then foreign."""

    def __init__(self, experiment: Experiment) -> None:
        dataset, rows = experiment.dataset, evaluation_rows(experiment.dataset)
        self.classes, self.evaluation = experiment.classes, experiment.sweep.evaluation
        self.images = Images.of(dataset.labels[rows], dataset.groups[rows])
        self.own, shown = slice(len(rows)), [dataset.pixels[rows]]
        self.matched, self.matched_images = self.own, self.images
        if experiment.sweep.data.is_digits:
            # With the same digits in every colour, no difference is due to the digits drawn.
            some = np.random.default_rng(0).permutation(rows)[:_MATCHED_DIGITS]
            shown.append(in_every_colour(dataset.pixels[some], dataset.group_names))
            self.matched = slice(len(rows), sum(map(len, shown)))
            self.matched_images = Images.matched(dataset.labels[some], len(dataset.group_names))
        if experiment.foreign_pixels is not None:
            shown.append(experiment.foreign_pixels)
        pixels = np.concatenate(shown)
        self.foreign = slice(len(pixels) - len(shown[-1]), len(pixels))

        network = build_network(experiment.sweep.architecture, experiment.classes)
        reader = tuned_reader(network, experiment.cost)
        at_once = min(reader.images_at_once, len(pixels))
        chunks = np.pad(np.arange(len(pixels)), (0, -len(pixels) % at_once)).reshape(-1, at_once)
        self._chunks = jnp.asarray(pixels[chunks])
        self._read = jax.jit(partial(_readings, reader), compiler_options=reader.options)

    def read(self, variables: Variables) -> "Reading":
        predicted, embeddings, peaks, *maps = jax.device_get(self._read(variables, self._chunks))
        return Reading(self, predicted, embeddings, peaks, maps)


@dataclass(frozen=True)
class Reading:
    """What one model made of the scorer's images."""

    scorer: Scorer
    predicted: NDArray[Any]
    embeddings: NDArray[np.float32]
    peaks: NDArray[np.float32]
    maps: list[NDArray[np.float32]]

    def findings(self, detector: str) -> dict[str, Finding]:
        """By variant. A level whose numbers overflow has none."""
        scorer, own = self.scorer, self.scorer.own
        if detector == "output":
            return output_findings(self.predicted[own], scorer.images, scorer.classes)
        if detector == "space":
            found, layers = self.space(scorer.evaluation.neighbours), [self.embeddings]
        else:
            finite, layers = np.isfinite(self.peaks).all(), self.maps
            found = activation_findings(self.peaks[own], scorer.images) if finite else {}
        if found:
            matched = [layer[scorer.matched] for layer in layers]
            found["spread"] = spread_finding(matched, scorer.matched_images)
        return found

    def space(self, neighbours: int) -> dict[str, Finding]:
        return space_findings(self._neighbourhoods.log_odds(neighbours), self.scorer.images)

    @cached_property
    def _neighbourhoods(self) -> Neighbourhoods:
        points, labels = self.embeddings[self.scorer.own], self.scorer.images.labels
        return neighbourhoods(points, labels, self.scorer.evaluation.most_neighbours)
