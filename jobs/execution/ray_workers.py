"""Workers as Ray actors, on a private Ray or on the user's cluster."""

import logging
import os
import sys
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from jobs.execution import ray_actor
from jobs.execution.private_ray import confine_ray, private_folder, starting_head
from jobs.execution.workers import UNITS_PER_GPU, Unit, Workers, usable_cores
from jobs.sweep.experiment import Experiment
from pipeline.errors import InputError

_RETRIES = 2  # after a worker dies


@contextmanager
def ray_workers(experiment: Experiment, address: str | None, most: int | None) -> Iterator[Workers]:
    """One per GPU, or one per core if there is no GPU. Joins a Ray that the caller has started."""
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # Ray prints its warnings
        environment = {}
        if address:
            _join(address, stack)
        elif "ray" not in sys.modules or not sys.modules["ray"].is_initialized():
            environment = {"HOME": str(Path.home())}
            _start_private(stack)
        yield _hire(experiment, most, environment, stack)


def _join(address: str, stack: ExitStack) -> None:
    import ray

    stack.callback(ray.shutdown)
    try:
        ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(f"cannot join the Ray cluster at {address}: {error}") from error


def _jax_takes_gpus() -> bool:
    has_cuda = any("cuda" in plugin.name for plugin in entry_points(group="jax_plugins"))
    return has_cuda and os.environ.get("JAX_PLATFORMS") != "cpu"


def _start_private(stack: ExitStack) -> None:
    confine_ray()
    import ray

    folder = stack.enter_context(private_folder())
    stack.callback(ray.shutdown, wait_for_processes=True)
    with starting_head(folder):
        ray.init(
            "local",
            num_cpus=len(usable_cores()),
            num_gpus=None if _jax_takes_gpus() else 0,
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            _temp_dir=str(folder),
        )


def _places(nodes: list[dict[str, Any]]) -> list[tuple[str, int | None]]:
    """Each worker's node, and its core if the cluster has no GPU."""
    alive = [(node["NodeID"], node["Resources"]) for node in nodes if node["Alive"]]
    gpus = [(node, None) for node, has in alive for _ in range(int(has.get("GPU", 0)))]
    return [*gpus] or [
        (node, core) for node, has in alive for core in range(int(has.get("CPU", 0)))
    ]


def _hire(
    experiment: Experiment, most: int | None, environment: dict[str, str], stack: ExitStack
) -> Workers:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    places = _places(ray.nodes())[:most]
    if not places:
        raise InputError("the Ray cluster has no GPU or CPU to work on.")
    on_gpus = places[0][1] is None
    units = UNITS_PER_GPU if on_gpus else 1
    threads = {} if on_gpus else {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    # Naming the platform makes a broken CUDA install fail instead of training on the CPU.
    variables = {**environment, **threads, "JAX_PLATFORMS": "cuda" if on_gpus else "cpu"}
    ray.cloudpickle.register_pickle_by_value(ray_actor)
    shared, actors = ray.cloudpickle.dumps(ray.put(experiment)), []
    for node, core in places:
        hired: Any = ray.remote(ray_actor.Actor).options(
            num_cpus=int(not on_gpus),
            num_gpus=int(on_gpus),
            max_concurrency=units + 1,  # one more, to report progress
            max_restarts=_RETRIES,
            max_task_retries=_RETRIES,
            runtime_env={"env_vars": variables},
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=True),
        )
        actors.append(hired.remote(shared, core))
        stack.callback(ray.kill, actors[-1])

    def submit(actor: Any, unit: Unit[Any]) -> Future[Any]:
        future: Future[Any] = actor.call.remote(unit).future()
        return future

    def progress() -> float:
        return float(sum(ray.get([actor.progress.remote() for actor in actors])))

    return Workers([partial(submit, actor) for actor in actors] * units, len(actors), progress)
