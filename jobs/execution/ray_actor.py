"""The long-lived Ray worker of one GPU or CPU core.

Ray puts the user's folder first on a worker's path, and it may hold a pipeline.py. So this module
travels by value and imports none of ours until `biaszoo` has claimed their names.
"""

import contextlib
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any


class Actor:
    def __init__(self, experiment: bytes, core: int | None) -> None:
        """`experiment` is a pickled reference: Ray neither fetches it early nor frees it."""
        if core is not None and hasattr(os, "sched_setaffinity"):
            _pin(core)
        import ray

        import biaszoo

        biaszoo._import_packages()
        from jobs.execution.bench import Bench

        self._bench = Bench(ray.get(pickle.loads(experiment)))

    def call(self, unit: Callable[[Any], Any]) -> Any:
        return unit(self._bench)

    def progress(self) -> float:
        return self._bench.progress


def _pin(core: int) -> None:
    """JAX sizes its thread pool by the cores that it may use when it starts."""
    cores = sorted(os.sched_getaffinity(0))
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), {cores[core % len(cores)]})
