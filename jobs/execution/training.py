"""The unit of work that turns planned shards into the bytes of trained ones."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jobs.execution.bench import Bench
from jobs.execution.workers import Workers
from jobs.sweep.experiment import Model, seed_of
from jobs.sweep.spec import Sweep
from pipeline.data.dataset import HALVES, HELD_OUT, Dataset
from pipeline.data.sampler import minibatches, quotas
from pipeline.models.tensors import flattened
from pipeline.store.plans import Shard
from pipeline.store.shards import SNAPSHOTS, Tensors, shard_bytes
from pipeline.store.store import SweepFolder
from pipeline.training import device
from pipeline.training.course import Course
from pipeline.training.outcome import outcomes
from pipeline.training.settings import Precision, Training
from pipeline.training.stopping import set_aside

_SNAPSHOT_BYTES = 2**30  # that the host holds for one batch


class Trained(NamedTuple):
    tensors: Tensors
    loss: NDArray[np.float32]  # the mean over the last epoch
    predicted: NDArray[np.int16]  # for the held-out images
    epochs: NDArray[np.int32]  # that `tensors` were trained for
    last_epoch: NDArray[np.int32]  # where training stopped
    snapshots: tuple[Tensors, ...]  # one for each of `keep_epochs`


class Delivery(NamedTuple):
    shard: str
    content: bytes
    facts: dict[str, Any]
    snapshots: bytes | None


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
            if delivery.snapshots:  # first, so that a receipt vouches for both
                folder.files.publish(f"snapshots/{delivery.shard}.parquet", delivery.snapshots)
            folder.commit(delivery.shard, delivery.content, delivery.facts)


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
    sweep, cost = bench.experiment.sweep, bench.experiment.cost
    widest = device.widest_batch(sweep.architecture, cost, sweep.training, images)
    kept = 4 * cost.parameters * len(sweep.training.keep_epochs)
    return max(1, min(widest, _SNAPSHOT_BYTES // max(1, kept)))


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
    results = outcomes(trained.tensors, trained.loss, trained.predicted, dataset)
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
            **_settings(sweep, model),
            "epochs": int(epochs),
            **outcome,
            **facts,
        }
        for model, epochs, outcome in zip(models, trained.epochs, results, strict=True)
    ]
    deliveries, first = [], 0
    for shard in shards:
        own = slice(first, first := first + len(shard))
        part: Trained = jax.tree.map(itemgetter(own), trained)
        content = shard_bytes(rows[own], part.tensors)
        snapshots = _snapshot_bytes(sweep, models[own], part) if part.snapshots else None
        deliveries.append(Delivery(shard.name, content, {"models": len(shard), **facts}, snapshots))
    return deliveries


def _settings(sweep: Sweep, model: Model) -> dict[str, Any]:
    choice = sweep.training.choice(model.replicate)
    dropout = sweep.architecture.dropout if choice.dropout is None else choice.dropout
    return choice._replace(dropout=dropout)._asdict()


def _snapshot_bytes(sweep: Sweep, models: list[Model], trained: Trained) -> bytes:
    """A row for each kept epoch that a model reached."""
    epochs = sweep.training.keep_epochs
    reached = np.array(epochs) <= trained.last_epoch[:, None]
    rows = [
        {"model_id": models[model].id, "sweep": sweep.name, "epoch": epochs[kept]}
        for model, kept in np.argwhere(reached)
    ]
    tensors = jax.tree.map(lambda *kept: np.stack(kept, 1)[reached], *trained.snapshots)
    return shard_bytes(rows, tensors, SNAPSHOTS)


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
    filled = models + models[-1:] * (width - len(models))  # the spares are thrown away
    seeds = np.array([seed_of(model.id) for model in filled], np.uint64)
    samples = _samples(filled, dataset, training)
    with bench.turn:
        trainer = bench.trainer(precision)
        course = Course(trainer, training, models[0].family.images, *samples)
        flight = course.advance(
            course.start(seeds, [model.replicate for model in filled]),
            course.steps,
            lambda taken: bench.advance(len(models) * taken / course.steps),
        )
        bench.advance(len(models) * (1 - flight.position / course.steps))  # if they stopped early
        landing = course.land(flight)
        predicted = trainer.predict(landing.variables, np.flatnonzero(dataset.parts == HELD_OUT))
    trained = Trained(
        flattened(landing.variables),
        landing.loss,
        predicted,
        landing.epochs,
        landing.last_epoch,
        tuple(map(flattened, flight.snapshots)),
    )
    kept: Trained = jax.tree.map(lambda array: np.asarray(array)[: len(models)], trained)
    return kept


def _samples(
    models: list[Model], dataset: Dataset, training: Training
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Each model's minibatches, and its validation images."""
    images = models[0].family.images
    steps, aside = training.steps(images), training.validation_images(images)
    rows = np.empty((len(models), steps, training.batch_size), np.int32)
    validation = np.empty((len(models), aside), np.int32)
    for (family, half), alike in groupby(
        enumerate(models), lambda m: (m[1].family, m[1].partition)
    ):
        part = HALVES.index(half)
        cells = dataset.cells(part)
        quota = quotas(dataset.counts(part), list(family.shares.values()), images)
        for place, model in alike:
            seed = seed_of(model.id)
            validation[place], free, left = set_aside(seed, cells, quota, aside)
            rows[place] = minibatches(seed, free, left, steps, training.batch_size)
    return rows, validation
