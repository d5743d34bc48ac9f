"""Levels 1 to 3 for one stored model at a time, on the held-out images."""

from collections.abc import Collection
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from detectors.activation import activation_findings, peak_activations
from detectors.finding import Finding
from detectors.images import Images
from detectors.output import output_findings
from detectors.space import first_twins, neighbour_log_odds, space_findings
from jobs.evaluation.design import evaluation_rows
from jobs.sweep.experiment import Experiment
from pipeline.models.networks import Variables, build_network
from pipeline.training.device import Reader, tuned_reader


def _readings(reader: Reader, count: int, variables: Variables, chunks: Array) -> list[Array]:
    """Each image's class, embedding and peak activations."""

    def read(pixels: Array) -> list[Array]:
        logits, embedding, activations = reader.readout(variables, pixels)
        return [logits.argmax(-1), embedding, peak_activations(activations)]

    return [x.reshape(-1, *x.shape[2:])[:count] for x in lax.map(read, chunks)]


class Scorer:
    def __init__(self, experiment: Experiment) -> None:
        dataset, rows = experiment.dataset, evaluation_rows(experiment.dataset)
        network = build_network(experiment.sweep.architecture, experiment.classes)
        reader = tuned_reader(network, experiment.cost)
        at_once = min(reader.images_at_once, len(rows))
        chunks = np.pad(rows, (0, -len(rows) % at_once)).reshape(-1, at_once)
        self._chunks = jnp.asarray(dataset.pixels[chunks])
        self._read = jax.jit(partial(_readings, reader, len(rows)), compiler_options=reader.options)
        self._classes = experiment.classes
        self._neighbours = experiment.sweep.evaluation.neighbours
        self._images = Images.of(dataset.labels[rows], dataset.groups[rows])
        self._labels = jnp.asarray(dataset.labels[rows])

    def findings(
        self, variables: Variables, detectors: Collection[str]
    ) -> dict[str, dict[str, Finding]]:
        """By detector and variant. A level whose numbers overflow is left out."""
        images, found = self._images, {}
        predicted, embeddings, peaks = self._read(variables, self._chunks)
        if "space" in detectors:
            log_odds = neighbour_log_odds(embeddings, self._labels, self._neighbours)
            if not np.isnan(log_odds).any():
                twins = first_twins(np.asarray(embeddings), images.labels)
                found["space"] = space_findings(log_odds[:, twins], images)
        if "output" in detectors:
            found["output"] = output_findings(np.asarray(predicted), images, self._classes)
        if "activation" in detectors and np.isfinite(peaks := np.asarray(peaks)).all():
            found["activation"] = activation_findings(peaks, images)
        return found
