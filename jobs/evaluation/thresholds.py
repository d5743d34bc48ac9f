"""Levels 1 to 3 over a population: thresholds from the first half, results on the second."""

from collections.abc import Sequence
from dataclasses import fields
from functools import reduce
from operator import and_
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from detectors.space import ECDF_POINTS
from detectors.verdicts import Calibration, mean_of, models_needed, share_of
from jobs.evaluation.image_studies import add_out_of_domain, add_sample_size, add_threshold_curve
from jobs.evaluation.tables import Roster, Source, Tables, distinct
from jobs.sweep.experiment import Experiment
from pipeline.store.plans import UNBIASED


def judge(statistics: pa.Table, roster: Roster, experiment: Experiment, tables: Tables) -> None:
    studies, names = experiment.sweep.evaluation.studies, [field.name for field in fields(Source)]
    sources = statistics.group_by(names, use_threads=False).aggregate([]).to_pylist()
    for own in sources:
        rows = statistics.filter(reduce(and_, (pc.field(name) == own[name] for name in names)))
        places = roster.places(rows["model_id"].to_pylist())
        wanted = np.argsort(places)[np.sum(places < 0) :]
        if not len(wanted):
            continue
        source, rows, models = Source(**own), rows.take(wanted), roster[places[wanted]]
        if source.study == "sample_size" and studies.sample_size:
            cuts = studies.sample_size.thresholds
            add_sample_size(source, _matrix(rows["resampled"]), models, cuts, tables)
        elif source.study == "out_of_domain":
            add_out_of_domain(source, rows["statistic"].to_numpy(), models, tables)
        else:
            _judge_variant(source, rows, models, experiment, tables)
        if not source.study:
            _add_curves(source, rows, models, experiment, tables)


def _matrix(column: pa.ChunkedArray) -> NDArray[np.float64]:
    return np.asarray(column.combine_chunks().flatten(), float).reshape(len(column), -1)


def _judge_variant(
    source: Source, rows: pa.Table, models: Roster, experiment: Experiment, tables: Tables
) -> None:
    statistic, resampled = rows["statistic"].to_numpy(), _matrix(rows["resampled"])
    favoured = rows["group_a"].to_numpy()
    rate = experiment.sweep.evaluation.false_positive_rate
    fair = {cohort.family.severity for cohort in experiment.cohorts if cohort.family.is_even}
    reference = (models.severity == UNBIASED) & (models.partition == "train")
    calibration = None
    if reference.sum() >= models_needed(rate):
        calibration = Calibration(statistic[reference], resampled[reference], rate)
        tables.add_result(source, UNBIASED, "threshold", calibration.threshold)
    copied = {
        name: rows[name] for name in ("model_id", "statistic", "p_value", "group_a", "group_b")
    }
    flags = {"flagged": calibration.flags(statistic)} if calibration else {}
    tables.add_scores(source, **copied, **flags, favoured=favoured)

    metrics = {
        severity: "false_positive_rate" if severity in fair else "recall"
        for severity in distinct(models.severity[models.partition == "test"])
    }
    if experiment.sweep.evaluation.studies.thresholds and not source.study:
        add_threshold_curve(source, statistic, models, metrics, tables)
    for severity, metric in metrics.items():
        tested = models.tested(severity)
        seen = statistic[tested], resampled[tested]
        tables.add_result(source, severity, "statistic", mean_of(*seen))
        if calibration:
            tables.add_result(source, severity, metric, calibration.flag_rate(*seen))
        named = tested & favoured.astype(bool) & models.favoured.astype(bool)
        if named.any():
            right = favoured[named] == models.favoured[named]
            tables.add_result(source, severity, "names_favoured", share_of(right))


def _add_curves(
    source: Source, rows: pa.Table, models: Roster, experiment: Experiment, tables: Tables
) -> None:
    """Each family's mean curve per group, over both halves."""
    curve, dataset = rows["curve"][0].as_py(), experiment.dataset
    if curve is None:
        return
    points = _matrix(rows["points"]).reshape(len(rows), len(dataset.group_names), -1)
    axes: dict[str, Sequence[Any]] = {
        "ecdf": [f"{point:g}" for point in ECDF_POINTS],
        "by_layer": range(1, points.shape[-1] + 1),
        "by_class": dataset.class_names,
    }
    most = np.inf if curve == "by_layer" else 1
    for family in distinct(models.family):
        own = points[models.family == family]
        for (group, point), first in np.ndenumerate(own[0]):
            if not np.isnan(first):
                place = dataset.group_names[group], str(axes[curve][point])
                tables.add_point(
                    source, family, curve, *place, mean_of(own[:, group, point], most=most)
                )
