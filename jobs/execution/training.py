"""The unit of work that turns planned shards into the bytes of trained ones."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jobs.execution.bench import Bench
from jobs.execution.workers import Workers
from jobs.sweep.experiment import Model, seed_of
from pipeline.data.dataset import HALVES, HELD_OUT
from pipeline.data.sampler import minibatches, quotas
from pipeline.models.tensors import flattened
from pipeline.store.plans import Shard
from pipeline.store.shards import Tensors, shard_bytes
from pipeline.store.store import SweepFolder
from pipeline.training import device
from pipeline.training.outcome import outcomes
from pipeline.training.settings import Precision, Training


class Trained(NamedTuple):
    tensors: Tensors
    loss: NDArray[np.float32]  # the mean over the last epoch
    predicted: NDArray[np.int16]  # for the held-out images


class Delivery(NamedTuple):
    shard: str
    content: bytes
    facts: dict[str, Any]


def chosen_precision(bench: Bench) -> Precision:
    return device.precision(bench.experiment.sweep.training)


def train_missing(
    workers: Workers, folder: SweepFolder, shards: list[Shard], training: Training
) -> None:
    """Only this process writes to the store, so workers need no disk in common with it."""
    batches = _batches(workers, shards, training.deterministic)
    units = (partial(train_shards, some, width, training.precision) for some, width in batches)
    for deliveries in workers.run(units, "training", sum(map(len, shards))):
        for delivery in deliveries:
            folder.commit(*delivery)


def _even_part(total: int, most: int) -> int:
    """The size of the fewest equal parts of at most `most`."""
    return math.ceil(total / math.ceil(total / most))


def _batches(
    workers: Workers, shards: list[Shard], deterministic: bool
) -> Iterator[tuple[list[Shard], int]]:
    """Shards to train together, and at what width: one per plan, so one compiled program."""
    for _, group in groupby(shards, lambda shard: shard.plan):
        alike = list(group)
        widest = workers.ask(partial(_widest, alike[0].cohorts[0].family.images))
        size = max(map(len, alike))
        together = _even_part(math.ceil(len(alike) / workers.devices), max(1, widest // size))
        width = widest if deterministic else _even_part(together * size, widest)
        for first in range(0, len(alike), together):
            yield alike[first : first + together], width


def _widest(images: int, bench: Bench) -> int:
    sweep = bench.experiment.sweep
    return device.widest_batch(sweep.architecture, bench.experiment.cost, sweep.training, images)


def train_shards(
    shards: list[Shard], width: int, precision: Precision, bench: Bench
) -> list[Delivery]:
    experiment = bench.experiment
    sweep, dataset = experiment.sweep, experiment.dataset
    models = list(experiment.models(cohort for shard in shards for cohort in shard.cohorts))
    width = min(width, _widest(models[0].family.images, bench))  # this device may be a smaller one
    trained: Trained = jax.tree.map(
        lambda *parts: np.concatenate(parts), *_train_all(bench, models, width, precision)
    )
    facts = {"device": device.device_name(), "precision": precision}
    rows = [
        {
            "model_id": model.id,
            "sweep": sweep.name,
            "architecture": sweep.architecture_name,
            "family": model.family.name,
            "severity": model.family.severity,
            "favoured": model.family.favoured,
            "share": model.family.share,
            "images": model.family.images,
            "partition": model.partition,
            "replicate": model.replicate,
            **outcome,
            **facts,
        }
        for model, outcome in zip(models, outcomes(*trained, dataset), strict=True)
    ]
    deliveries, first = [], 0
    for shard in shards:
        own = slice(first, first := first + len(shard))
        content = shard_bytes(rows[own], {name: t[own] for name, t in trained.tensors.items()})
        deliveries.append(Delivery(shard.name, content, {"models": len(shard), **facts}))
    return deliveries


def _train_all(
    bench: Bench, models: list[Model], width: int, precision: Precision
) -> Iterator[Trained]:
    """Batch by batch. Running out of device memory halves the width, for later units too."""
    done = 0
    while done < len(models):
        width = min(width, bench.width_limit)
        try:
            yield _train_batch(bench, models[done : done + width], width, precision)
            done += width
        except jax.errors.JaxRuntimeError as error:
            if width == 1 or "RESOURCE_EXHAUSTED" not in str(error):
                raise
            bench.width_limit = math.ceil(width / 2)


def _train_batch(bench: Bench, models: list[Model], width: int, precision: Precision) -> Trained:
    dataset, training = bench.experiment.dataset, bench.experiment.sweep.training
    steps = training.steps(models[0].family.images)
    # Spare places train on the first image and are thrown away.
    seeds, rows = (
        np.zeros(width, np.uint64),
        np.zeros((width, steps, training.batch_size), np.int32),
    )
    for (family, half), alike in groupby(
        enumerate(models), lambda m: (m[1].family, m[1].partition)
    ):
        part = HALVES.index(half)
        cells = dataset.cells(part)
        quota = quotas(dataset.counts(part), list(family.shares.values()), family.images)
        for place, model in alike:
            seeds[place] = seed = seed_of(model.id)
            rows[place] = minibatches(seed, cells, quota, steps, training.batch_size)

    with bench.turn:
        trainer = bench.trainer(precision)
        state, losses = trainer.train(
            trainer.start(seeds),
            rows,
            training.learning_rate,
            lambda taken: bench.advance(len(models) * taken / steps),
        )
        predicted = trainer.predict(state.variables, np.flatnonzero(dataset.parts == HELD_OUT))
    loss = losses[:, -(steps // training.epochs) :].mean(1)
    trained = Trained(flattened(state.variables), loss, predicted)
    kept: Trained = jax.tree.map(lambda array: np.asarray(array)[: len(models)], trained)
    return kept
