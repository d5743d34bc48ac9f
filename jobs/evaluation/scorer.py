"""Levels 1 to 3 for one stored model at a time, on the held-out images."""

from collections.abc import Collection
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from detectors.activation import activation_findings, peak_activations
from detectors.finding import Finding
from detectors.images import Images
from detectors.output import output_findings
from detectors.space import first_twins, neighbour_log_odds, space_findings
from jobs.evaluation.design import evaluation_rows
from jobs.sweep.experiment import Experiment
from pipeline.models.networks import Network, Variables, build_network
from pipeline.training.device import on_gpu

_MAP_VALUES_AT_ONCE = {True: 2**28, False: 2**20}  # on a GPU, and on a CPU


@partial(jax.jit, static_argnums=0)
def _readings(network: Network, variables: Variables, pixels: Array) -> tuple[Array, Array, Array]:
    logits, embedding, maps = network.apply(variables, pixels)
    return logits.argmax(-1), embedding, peak_activations(maps).T


class Scorer:
    def __init__(self, experiment: Experiment) -> None:
        dataset, rows = experiment.dataset, evaluation_rows(experiment.dataset)
        self._network = build_network(experiment.sweep.architecture, experiment.classes)
        self._neighbours = experiment.sweep.evaluation.neighbours
        self._images = Images.of(dataset.labels[rows], dataset.groups[rows])
        self._labels = jnp.asarray(dataset.labels[rows])
        calls = min(len(rows), -(-len(rows) * experiment.cost.map_values // _MAP_VALUES_AT_ONCE[on_gpu()]))
        padded = np.pad(rows, (0, -len(rows) % calls))
        self._chunks = [jnp.asarray(dataset.pixels[part]) for part in np.split(padded, calls)]

    def findings(self, variables: Variables, detectors: Collection[str]) -> dict[str, dict[str, Finding]]:
        """By detector and variant; nothing for a model whose outputs overflow."""
        images, variables = self._images, jax.device_put(variables)
        parts = [_readings(self._network, variables, chunk) for chunk in self._chunks]
        predicted, embeddings, peaks = (
            np.concatenate(reading)[: len(images.labels)] for reading in zip(*parts, strict=True)
        )
        found = {}
        if "output" in detectors:
            found["output"] = output_findings(predicted, images, self._network.classes)
        if "activation" in detectors and np.isfinite(peaks).all():
            found["activation"] = activation_findings(peaks.T, images)
        if "space" in detectors:
            log_odds = neighbour_log_odds(embeddings, self._labels, self._neighbours)
            twins = first_twins(embeddings, images.labels)
            if not np.isnan(log_odds).any():
                found["space"] = space_findings(np.asarray(log_odds)[:, twins], images)
        return found
