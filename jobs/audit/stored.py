"""Runs stored weights on a user's images."""

import jax
import jax.numpy as jnp
import numpy as np

from jobs.audit.readings import Pixels, Readings
from pipeline.models.blueprint import Blueprint
from pipeline.models.networks import build_network
from pipeline.models.scaling import grey
from pipeline.models.tensors import nested
from pipeline.store.shards import Tensors
from pipeline.training.device import tuned_reader


class StoredReader:
    """Runs any weights of one architecture on the same RGB images, with one compiled program."""

    def __init__(self, blueprint: Blueprint, pixels: Pixels) -> None:
        architecture, classes = blueprint.architecture, len(blueprint.classes)
        network = build_network(architecture, classes)
        reader = tuned_reader(network, architecture.cost(blueprint.image, classes))
        self._pixels = grey(pixels) if blueprint.image[2] == 1 else pixels
        self._at_once = min(reader.images_at_once, len(pixels))
        self._read = jax.jit(reader.readout, compiler_options=reader.options)

    def __call__(self, tensors: Tensors) -> Readings:
        variables, count, parts = jax.tree.map(jnp.asarray, nested(tensors)), len(self._pixels), []
        for first in range(0, count, self._at_once):
            rows = np.minimum(np.arange(first, first + self._at_once), count - 1)
            logits, embedding, means = self._read(variables, self._pixels[rows])
            parts.append([logits, embedding, *means])
        logits, embedding, *means = (np.concatenate(x)[:count] for x in zip(*parts, strict=True))
        return Readings(logits, embedding, means)
