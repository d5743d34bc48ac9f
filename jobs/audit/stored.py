"""Stored models: finding them, reading their weights and running them on a user's images."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jobs.audit.readings import Pixels, Readings
from pipeline.errors import InputError
from pipeline.models.blueprint import Blueprint
from pipeline.models.networks import build_network
from pipeline.models.scaling import grey
from pipeline.models.tensors import nested
from pipeline.store.shards import Tensors, open_parquet, read_tensors
from pipeline.store.store import Store, SweepFolder
from pipeline.training.device import tuned_reader

Row = dict[str, Any]  # of the table `models`, with the name of its `shard`
_COLUMNS = ["model_id", "family", "severity", "partition", "replicate", "status"]


@dataclass(frozen=True)
class StoredSweep:
    folder: SweepFolder

    @cached_property
    def recipe(self) -> dict[str, Any]:
        return dict((self.folder.frozen() or {})["recipe"])

    @cached_property
    def blueprint(self) -> Blueprint:
        return Blueprint.from_recipe(self.recipe)

    def rows(self, model_id: str | None = None) -> Iterator[Row]:
        for shard in sorted(self.folder.committed()):
            with self.folder.reading(shard) as file:
                table: pa.Table = open_parquet(file).read(_COLUMNS, use_threads=False)
            if model_id:
                table = table.filter(pc.field("model_id") == model_id)
            yield from (row | {"shard": shard} for row in table.to_pylist())

    def weights(self, rows: Collection[Row]) -> Iterator[tuple[Row, Tensors]]:
        """A shard at a time."""
        for shard in sorted({row["shard"] for row in rows}):
            content = self.folder.read_shard(shard)
            ids = open_parquet(content).read(["model_id"])["model_id"].to_pylist()
            stacks = read_tensors(content)
            for row in rows:
                if row["shard"] == shard:
                    place = ids.index(row["model_id"])
                    yield row, {column: stack[place].copy() for column, stack in stacks.items()}


def find_model(store: Store, model_id: str) -> tuple[StoredSweep, Row]:
    for sweep in map(StoredSweep, store.sweeps()):
        if row := next(sweep.rows(model_id), None):
            return sweep, row
    raise InputError(
        f"{store.files} has no model {model_id}. To list some: "
        "biaszoo query 'select model_id, sweep, family from models limit 20'"
    )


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
