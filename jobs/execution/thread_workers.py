"""Workers as threads of this process, on JAX's first device."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from jobs.execution.bench import Bench
from jobs.execution.workers import UNITS_PER_GPU, Unit, Workers, usable_cores
from jobs.sweep.experiment import Experiment
from pipeline.training.device import on_gpu


class _Threads:
    """A crew that is its own only worker."""

    def __init__(self, experiment: Experiment, cores: int) -> None:
        self.bench = Bench(experiment)
        self.devices, self.slots = (1, UNITS_PER_GPU) if on_gpu() else (cores, cores)
        self.pool = ThreadPoolExecutor(self.slots)

    def muster(self) -> list["_Threads"]:
        return [self]

    def start(self, unit: Unit[Any]) -> Future[Any]:
        return self.pool.submit(unit, self.bench)

    def result(self, future: Future[Any]) -> Any:
        return future.result()

    def progress(self) -> float:
        return self.bench.progress

    def recall(self) -> None:
        self.bench.leaving = True


@contextmanager
def in_process_workers(experiment: Experiment, most: int | None = None) -> Iterator[Workers]:
    threads = _Threads(experiment, most or len(usable_cores()))
    with threads.pool:
        try:
            yield Workers(threads)
        finally:
            threads.bench.stopping = True
