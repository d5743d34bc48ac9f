"""The long-lived Ray worker of one GPU or CPU core."""

import contextlib
import os
from pathlib import Path
from typing import Any

from jobs.execution.bench import Bench
from jobs.execution.workers import Unit, usable_cores
from jobs.sweep.experiment import Experiment


class Actor:
    def __init__(self, experiment: Experiment, core: int | None) -> None:
        if core is not None and hasattr(os, "sched_setaffinity"):
            _pin(core)
        self._bench = Bench(experiment)

    def call(self, unit: Unit[Any]) -> Any:
        return unit(self._bench)

    def progress(self) -> float:
        return self._bench.progress


def _pin(core: int) -> None:
    """JAX sizes its thread pool by the cores that it may use when it starts."""
    cores = usable_cores()
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), {cores[core % len(cores)]})
