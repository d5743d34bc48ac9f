"""The unit of work that turns planned shards into the bytes of trained ones, or of checkpoints."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby, islice, takewhile

import jax
import numpy as np
from numpy.typing import NDArray

from jobs.execution.bench import Bench
from jobs.execution.deliveries import Delivery, Trained, delivery
from jobs.execution.workers import Resumable
from jobs.sweep.experiment import Model, seed_of
from pipeline.data.dataset import HALVES, HELD_OUT, Dataset
from pipeline.data.sampler import minibatches, quotas
from pipeline.models.tensors import flattened
from pipeline.store.plans import Shard
from pipeline.training import device
from pipeline.training.checkpoints import FINISHED, Progress
from pipeline.training.course import Course
from pipeline.training.settings import Precision, Training
from pipeline.training.stopping import set_aside

_SNAPSHOT_BYTES = 2**30  # that the host holds for one batch


def widest(images: int, bench: Bench) -> int:
    sweep, cost = bench.experiment.sweep, bench.experiment.cost
    most = device.widest_batch(sweep.architecture, cost, sweep.training, images)
    kept = 4 * cost.parameters * len(sweep.training.keep_epochs)
    return max(1, min(most, _SNAPSHOT_BYTES // max(1, kept)))


@dataclass(frozen=True)
class Handover(Resumable):
    deliveries: list[Delivery]
    checkpoints: dict[str, bytes]  # the new ones, by shard
    rest: "Batch | None"


@dataclass(frozen=True)
class Batch:
    """Trains for `seconds` at most. What is left then comes back as another Batch."""

    shards: list[Shard]
    width: int
    precision: Precision
    seconds: float
    checkpoints: dict[str, bytes] = field(repr=False)  # by shard

    @property
    def name(self) -> str:
        first, *others = (shard.name for shard in self.shards)
        return f"shards {', '.join([first, *others])}" if others else f"shard {first}"

    def __call__(self, bench: Bench) -> Handover:
        members = [list(bench.experiment.models(shard.cohorts)) for shard in self.shards]
        progress = Progress()
        for checkpoint in self.checkpoints.values():
            progress.restore(checkpoint)
        before = [[progress.step(model.id) for model in own] for own in members]
        self._train([model for own in members for model in own], progress, bench)

        deliveries, checkpoints, unfinished = [], {}, []
        for shard, own, earlier in zip(self.shards, members, before, strict=True):
            ids = [model.id for model in own]
            steps = list(map(progress.step, ids))
            if set(steps) == {FINISHED}:
                trained = Trained(**progress.arrays(ids))
                deliveries.append(delivery(shard, own, trained, self.precision, bench.experiment))
                continue
            unfinished.append(shard)
            if steps != earlier:
                checkpoints[shard.name] = progress.checkpoint(ids)
        latest = self.checkpoints | checkpoints
        carried = {shard.name: latest[shard.name] for shard in unfinished if shard.name in latest}
        rest = replace(self, shards=unfinished, checkpoints=carried) if unfinished else None
        return Handover(deliveries, checkpoints, rest)

    def _train(self, models: list[Model], progress: Progress, bench: Bench) -> None:
        """Running out of device memory halves the width, for later units too."""
        width = min(self.width, widest(models[0].family.images, bench))  # a smaller device?
        waiting = [model for model in models if progress.step(model.id) != FINISHED]
        waiting.sort(key=lambda model: -progress.step(model.id))
        shift = _Shift(bench, self.seconds)
        while waiting and not shift.is_over():
            width = min(width, bench.width_limit)
            together = _at_one_step(waiting, width, progress)
            try:
                train_together(together, width, self.precision, progress, shift)
                del waiting[: len(together)]
            except jax.errors.JaxRuntimeError as error:
                if width == 1 or "RESOURCE_EXHAUSTED" not in str(error):
                    raise
                bench.width_limit = math.ceil(width / 2)


def _at_one_step(models: list[Model], most: int, progress: Progress) -> list[Model]:
    step = progress.step(models[0].id)
    return list(islice(takewhile(lambda model: progress.step(model.id) == step, models), most))


class _Shift:
    """A unit's time on the device. Waiting for its turn does not count."""

    def __init__(self, bench: Bench, seconds: float) -> None:
        self.bench, self._left = bench, seconds
        self._since: float | None = None

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self.bench.turn:
            self._since = since = time.monotonic()
            try:
                yield
            finally:
                self._left, self._since = self._left - (time.monotonic() - since), None

    def is_over(self) -> bool:
        spent = 0 if self._since is None else time.monotonic() - self._since
        return self.bench.leaving or spent >= self._left


def train_together(
    models: list[Model], width: int, precision: Precision, progress: Progress, shift: _Shift
) -> None:
    """Takes models from the step that they share to their end, or to the end of the shift."""
    bench, ids = shift.bench, [model.id for model in models]
    dataset, training = bench.experiment.dataset, bench.experiment.sweep.training
    filled = models + models[-1:] * (width - len(models))  # the spares are thrown away
    seeds = np.array([seed_of(model.id) for model in filled], np.uint64)
    samples = _samples(filled, dataset, training)

    def on_steps(taken: int) -> bool:
        bench.advance(len(models) * taken / course.steps)
        return shift.is_over()

    with shift.turn():
        if bench.leaving:
            return
        trainer = bench.trainer(precision)
        course = Course(trainer, training, models[0].family.images, *samples)
        flight = course.start(seeds, [model.replicate for model in filled])
        if progress.step(ids[0]):
            flight = flight.taken_up(progress.arrays(model.id for model in filled))
        flight = course.advance(flight, course.steps, on_steps)
        if not course.is_over(flight):
            progress.record(ids, flight.position, flight.arrays())
            return
        bench.advance(len(models) * (1 - flight.position / course.steps))  # if they stopped early
        landing = course.land(flight)
        predicted = trainer.predict(landing.variables, np.flatnonzero(dataset.parts == HELD_OUT))
    trained = Trained(
        flattened(landing.variables),
        landing.loss,
        predicted,
        landing.epochs,
        landing.last_epoch,
        list(map(flattened, flight.snapshots)),
    )
    progress.record(ids, FINISHED, jax.tree.map(np.asarray, trained._asdict()))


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
