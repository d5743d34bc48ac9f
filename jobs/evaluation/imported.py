"""Level 4 for a sweep of other people's models, which has no images."""

from collections.abc import Iterable, Iterator
from typing import Any

from jobs.evaluation.census import take_census
from jobs.evaluation.contests import contests
from jobs.evaluation.evaluate import findings_inputs
from jobs.evaluation.tables import Roster, Tables
from jobs.evaluation.weight_fits import Task
from jobs.evaluation.weight_study import study_weights
from jobs.sweep.evaluation import Evaluation
from pipeline.progress import progress
from pipeline.store.store import SweepFolder


def evaluate_imported(folder: SweepFolder, evaluation: Evaluation, seed: int) -> None:
    """In this process, and only if the findings are out of date."""
    shards, cohorts = folder.planned(), [c for plan in folder.plans() for c in plan.cohorts]
    inputs = findings_inputs(folder, shards, cohorts, ["weights"], evaluation)
    if inputs == folder.findings_inputs():
        return
    folder.clear_findings()
    roster, tables = Roster.read(folder, shards), Tables(folder.name)
    take_census(roster, tables, tested=False)
    if possible := contests(roster):
        study_weights(possible, evaluation, seed, None, folder, _run_here, tables)
    folder.publish_findings(tables.contents(), inputs)


def _run_here(tasks: Iterable[Task], name: str, models: int) -> Iterator[Any]:
    with progress(name, "models", total=models) as bar:
        for task, count in tasks:
            yield task()
            bar.update(count)
