"""Brings a sweep's findings up to date with its models."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

from jobs.evaluation.design import chosen_detectors, evaluation_rows
from jobs.evaluation.statistics import METHOD, StatisticFiles
from jobs.sweep.evaluation import Evaluation
from jobs.sweep.experiment import Experiment, digest
from pipeline.store.plans import Cohort, Shard
from pipeline.store.store import SweepFolder, as_stored

if TYPE_CHECKING:
    from jobs.evaluation.weight_fits import Task
    from jobs.execution.bench import Bench
    from jobs.execution.workers import Workers


def findings_inputs(
    folder: SweepFolder,
    shards: list[Shard],
    cohorts: Iterable[Cohort],
    detectors: list[str],
    evaluation: Evaluation,
    **others: Any,
) -> dict[str, Any]:
    """All that the findings depend on, as it is stored. The report reads some of it too."""
    inputs = {
        "method": METHOD,
        "shards": digest({shard.name: folder.shard_hash(shard.name) for shard in shards}),
        "cohorts": [asdict(cohort) for cohort in cohorts],
        "detectors": detectors,
        "evaluation": asdict(evaluation),
    }
    return as_stored(inputs | others)


def evaluate(
    experiment: Experiment,
    folder: SweepFolder,
    shards: list[Shard],
    workers: Callable[[], "Workers"],
) -> None:
    """`workers` is called only if there is work for them."""
    sweep, detectors = experiment.sweep, chosen_detectors(experiment)
    files = StatisticFiles(experiment, folder, shards)
    images = {"images": len(evaluation_rows(experiment.dataset)), "readings": digest(files.kinds)}
    inputs = findings_inputs(
        folder, shards, experiment.cohorts, detectors, sweep.evaluation, **images
    )
    if inputs == folder.findings_inputs():
        return
    folder.clear_findings()

    # These load JAX, which an up-to-date sweep has no need of.
    from jobs.evaluation.census import take_census
    from jobs.evaluation.contests import contests
    from jobs.evaluation.saved_detectors import publish_index
    from jobs.evaluation.scoring import score_missing
    from jobs.evaluation.tables import Roster, Tables
    from jobs.evaluation.thresholds import judge
    from jobs.evaluation.weight_study import study_weights
    from jobs.evaluation.weight_windows import Untrained
    from pipeline.models.networks import build_network

    if missing := [(shard, kinds) for shard in shards if (kinds := files.missing(shard.name))]:
        score_missing(workers(), folder, files, missing)
    roster, tables = Roster.read(folder, shards), Tables(folder.name)
    # The models that the sweep file asks for, in its order, whatever else is stored.
    roster = roster[roster.places([model.id for model in experiment.models(experiment.cohorts)])]
    take_census(roster, tables)
    for kind in files.kinds:
        judge(files.read(kind), roster, experiment, tables)
    if "weights" in detectors and (possible := contests(roster)):
        network = build_network(sweep.architecture, experiment.classes)
        untrained, run = (
            Untrained(network, experiment.dataset.image_shape),
            partial(_run, workers()),
        )
        study_weights(possible, sweep.evaluation, sweep.seed, untrained, folder, run, tables)
    elif folder.files.names("detectors"):
        publish_index(folder, [], set())
    folder.publish_findings(tables.contents(), inputs)


def _run(workers: "Workers", tasks: Iterable["Task"], name: str, models: int) -> Iterator[Any]:
    return workers.run((partial(_on_bench, *task) for task in tasks), name, models)


def _on_bench(task: Callable[[], Any], models: int, bench: "Bench") -> Any:
    with bench.turn:
        result = task()
    bench.advance(models)
    return result
