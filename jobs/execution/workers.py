"""Hands units of work to workers and shows their progress."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from tqdm import tqdm

from jobs.execution.bench import Bench
from jobs.sweep.experiment import Experiment
from pipeline.training.device import on_gpu

Result = TypeVar("Result")
Unit = Callable[[Bench], Result]

UNITS_PER_GPU = 3  # in flight: one on the device, the others sampling, testing or writing
_BAR = "{desc}: |{bar}| {n:,.0f}/{total:,} models, {rate_noinv_fmt}, {remaining} left"


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


@dataclass(frozen=True)
class Workers:
    slots: Sequence[Callable[[Unit[Any]], Future[Any]]]  # each starts one unit at a time
    devices: int
    progress: Callable[[], float]

    def ask(self, unit: Unit[Result]) -> Result:
        result: Result = self.slots[0](unit).result()
        return result

    def run(self, units: Iterable[Unit[Result]], task: str, models: int) -> Iterator[Result]:
        """Results as they come. A unit is not taken from `units` until a slot is free for it."""
        units, running, before = iter(units), {}, self.progress()

        def fill(slot: Callable[[Unit[Any]], Future[Any]]) -> None:
            if unit := next(units, None):
                running[slot(unit)] = slot

        with tqdm(
            desc=task,
            total=models,
            unit=" models",
            bar_format=_BAR,
            smoothing=0.1,
            miniters=0,
            mininterval=0.5 if sys.stderr.isatty() else 15,  # a log keeps every line
        ) as bar:
            for slot in self.slots:
                fill(slot)
            while running:
                for future in wait(running, 0.5, FIRST_COMPLETED).done:
                    result = future.result()
                    fill(running.pop(future))
                    yield result
                if (gain := min(self.progress() - before, models) - bar.n) > 0:
                    bar.update(gain)
            bar.update(models - bar.n)


@contextmanager
def in_process_workers(experiment: Experiment, most: int | None = None) -> Iterator[Workers]:
    """Threads on JAX's first device."""
    bench = Bench(experiment)
    devices = 1 if on_gpu() else most or len(usable_cores())
    slots = UNITS_PER_GPU if on_gpu() else devices
    with ThreadPoolExecutor(slots) as threads:
        try:
            yield Workers(
                [lambda unit: threads.submit(unit, bench)] * slots, devices, lambda: bench.progress
            )
        finally:
            bench.stopping = True
