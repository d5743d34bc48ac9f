"""Brings a sweep's findings up to date with its models."""

from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from jobs.evaluation.design import IMAGE_DETECTORS, chosen_detectors, evaluation_rows
from jobs.evaluation.statistics import METHOD, StatisticFiles
from jobs.sweep.experiment import Experiment, digest
from pipeline.store.plans import Shard
from pipeline.store.store import SweepFolder

if TYPE_CHECKING:
    from jobs.execution.workers import Workers


def _inputs(experiment: Experiment, files: StatisticFiles) -> dict[str, Any]:
    """All that the findings depend on. The report reads some of it too."""
    return {
        "method": METHOD,
        "shards": digest(files.hashes),
        "cohorts": [asdict(cohort) for cohort in experiment.cohorts],
        "detectors": chosen_detectors(experiment),
        "evaluation": asdict(experiment.sweep.evaluation),
        "images": len(evaluation_rows(experiment.dataset)),
    }


def evaluate(
    experiment: Experiment,
    folder: SweepFolder,
    shards: list[Shard],
    workers: Callable[[], "Workers"],
) -> None:
    """`workers` is called only if there is work for them."""
    files = StatisticFiles(experiment, folder, shards)
    inputs = _inputs(experiment, files)
    if inputs == folder.findings_inputs():
        return
    folder.clear_findings()

    # These load JAX, which an up-to-date sweep has no need of.
    from jobs.evaluation.census import take_census
    from jobs.evaluation.contests import contests
    from jobs.evaluation.scoring import score_missing
    from jobs.evaluation.tables import Roster, Tables
    from jobs.evaluation.thresholds import judge
    from jobs.evaluation.weight_study import study_weights

    detectors = [name for name in inputs["detectors"] if name in IMAGE_DETECTORS]
    if missing := [(s, needs) for s in shards if (needs := files.missing(s.name, detectors))]:
        score_missing(workers(), folder, files, missing)
    roster, tables = Roster.read(experiment, folder, shards), Tables(folder.name)
    take_census(roster, tables)
    for detector in detectors:
        judge(detector, files.read(detector), roster, experiment, tables)
    if "weights" in inputs["detectors"] and (possible := contests(experiment, roster)):
        study_weights(workers(), folder, shards, possible, tables)
    folder.publish_findings(tables.contents(), inputs)
