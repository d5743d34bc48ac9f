"""Levels 1 to 3 over a population: thresholds from the first half, results on the second."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from detectors.space import ECDF_POINTS
from detectors.verdicts import Calibration, mean_of, models_needed, share_of
from jobs.evaluation.statistics import settings_of
from jobs.evaluation.tables import Roster, Source, Tables, distinct
from jobs.sweep.experiment import Experiment
from pipeline.store.plans import UNBIASED


def judge(
    detector: str, statistics: pa.Table, roster: Roster, experiment: Experiment, tables: Tables
) -> None:
    for variant in statistics["variant"].unique().to_pylist():
        rows = statistics.filter(pc.field("variant") == variant)
        places = roster.places(rows["model_id"].to_pylist())
        wanted = np.argsort(places)[np.sum(places < 0) :]
        if len(wanted):
            source = Source(detector, variant, settings_of(detector, experiment))
            rows, models = rows.take(wanted), roster[places[wanted]]
            _judge_variant(source, rows, models, experiment, tables)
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

    for severity in distinct(models.severity[models.partition == "test"]):
        tested = (models.severity == severity) & (models.partition == "test")
        seen = statistic[tested], resampled[tested]
        tables.add_result(source, severity, "statistic", mean_of(*seen))
        if calibration:
            metric = "false_positive_rate" if severity in fair else "recall"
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
        "ecdf": ECDF_POINTS.tolist(),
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
