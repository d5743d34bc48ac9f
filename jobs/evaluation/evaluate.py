"""Brings a sweep's findings up to date with its models."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from biaszoo.arrays import Floats
from biaszoo.detectors.detector import Detector
from biaszoo.detectors.shares import share_evidence
from biaszoo.detectors.statistics.calibration import centred
from biaszoo.detectors.statistics.finding import Findings
from biaszoo.jobs.evaluation.statistic_files import METHOD, StatisticFiles
from biaszoo.jobs.evaluation.weights.index import detectors_are_whole
from biaszoo.jobs.findings.model_table import ModelTable
from biaszoo.jobs.findings.pool import as_inputs, pool_shares
from biaszoo.jobs.findings.population import summarise_population
from biaszoo.jobs.findings.shares import record_shares
from biaszoo.jobs.findings.tables import Source, Tables
from biaszoo.jobs.findings.verdicts import Recorder
from biaszoo.jobs.studies.study import Study
from biaszoo.jobs.sweep.evaluation import Evaluation
from biaszoo.jobs.sweep.experiment import Experiment
from biaszoo.pipeline.recipes import as_stored, digest
from biaszoo.pipeline.store.plans import Cohort, Shard
from biaszoo.pipeline.store.store import SweepFolder

if TYPE_CHECKING:
    from biaszoo.jobs.execution.workers import Workers

_VERDICTS = 3  # raise when the findings change although the stored statistics do not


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
        "verdicts": _VERDICTS,
        "pool_share": 0,
    }
    return as_stored(inputs | others)


def evaluate(
    experiment: Experiment,
    folder: SweepFolder,
    shards: list[Shard],
    workers: Callable[[], "Workers"],
) -> None:
    """`workers` is called only if there is work for them."""
    sweep, detectors = experiment.sweep, [detector.name for detector in experiment.detectors]
    files = StatisticFiles(experiment, folder, shards)
    dataset = experiment.dataset
    pools = pool_shares(dataset, experiment.cohorts, sweep.data.is_digits)
    images = {
        "images": len(experiment.evaluation_rows),
        "readings": digest([files.kinds, files.images]),
        **as_inputs(pools),
    }
    inputs = findings_inputs(
        folder, shards, experiment.cohorts, detectors, sweep.evaluation, **images
    )
    is_current = inputs == folder.findings_inputs()
    if is_current and ("weights" not in detectors or detectors_are_whole(folder)):
        return
    # The models that the sweep file asks for, in its order, whatever else is stored.
    wanted = [model.id for model in experiment.models(experiment.cohorts)]
    models = ModelTable.read(folder, shards).select(wanted)
    folder.clear_findings()

    # These load JAX, which an up-to-date sweep has no need of.
    from biaszoo.jobs.evaluation.scoring import score_missing
    from biaszoo.jobs.evaluation.weights.evaluate import evaluate_weights

    if missing := [(shard, kinds) for shard in shards if (kinds := files.missing(shard.name))]:
        score_missing(workers(), folder, files, missing)
    tables = Tables(folder.name)
    summarise_population(models, tables)
    fair = {cohort.family.severity for cohort in experiment.cohorts if cohort.family.is_even}
    rate = sweep.evaluation.false_positive_rate
    recorder = Recorder(tables, rate, fair, dataset.group_names, dataset.class_names, pools)
    _record(experiment, files, models, recorder)
    evaluate_weights(experiment, folder, models, workers, recorder)
    folder.publish_findings(tables.contents(), inputs)


def _record(
    experiment: Experiment, files: StatisticFiles, population: ModelTable, recorder: Recorder
) -> None:
    evidence = [
        each
        for detector in experiment.image_detectors
        for each in _record_detector(detector, experiment.studies, files, population, recorder)
    ]
    record_shares(evidence, population, experiment.cohorts, recorder)
    for study in experiment.studies:
        for found in files.read(study.name, population) if study.name in files.kinds else ():
            study.record(*found, recorder)


def _record_detector(
    detector: Detector,
    studies: Sequence[Study[Any]],
    files: StatisticFiles,
    population: ModelTable,
    recorder: Recorder,
) -> list[tuple[Floats, ModelTable]]:
    """Gives its evidence on shares. Its findings are let go before the next detector's are read."""
    evidence = []
    for stored in files.read(detector.name, population):
        if (values := share_evidence(stored[1])) is not None:
            evidence.append((values, stored[2]))
        for source, measured, models in (stored, *_learned(detector, *stored, recorder.groups)):
            findings = centred(measured, models.sets_thresholds)
            recorder.add_verdicts(source, findings, models, findings.most)
            if detector.curve and findings.curve is not None:
                recorder.add_curves(source, findings.curve, models, detector.curve)
            for study in studies:
                study.extend(source, findings, models, recorder)
    return evidence


def _learned(
    detector: Detector, source: Source, found: Findings, models: ModelTable, groups: Sequence[str]
) -> Iterator[tuple[Source, Findings, ModelTable]]:
    """The tests that the first half's biased models teach, on all the other models."""
    number = {group: place for place, group in enumerate(groups)}
    favoured = np.array([number.get(group, -1) for group in models.favoured])
    favoured[models.partition != "train"] = -1
    for variant, taught in detector.learn(found, favoured).items():
        yield replace(source, variant=variant), taught[favoured < 0], models[favoured < 0]
