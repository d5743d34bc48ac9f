"""The results of the studies of levels 1 to 3. Each takes one variant's rows, model by model."""

from dataclasses import replace

import numpy as np

from detectors.arrays import Floats
from detectors.verdicts import mean_of, share_of
from jobs.evaluation.tables import Roster, Source, Tables, distinct

FOREIGN = "out of domain"
_THRESHOLDS = 30


def add_threshold_curve(
    source: Source, statistic: Floats, models: Roster, metrics: dict[str, str], tables: Tables
) -> None:
    """The share of the second half that each of many thresholds flags. `metrics` is by severity."""
    cuts = statistic.max() * np.geomspace(0.02, 1, _THRESHOLDS)
    for cut in dict.fromkeys(f"{cut:.2g}" for cut in cuts):
        own = _narrowed(replace(source, study="thresholds"), f"threshold={cut}")
        for severity, metric in metrics.items():
            flagged = statistic[models.tested(severity)] > float(cut)
            tables.add_result(own, severity, metric, share_of(flagged))


def add_sample_size(
    source: Source, draws: Floats, models: Roster, thresholds: tuple[float, ...], tables: Tables
) -> None:
    """`draws` is [models, draws]."""
    tables.add_scores(source, model_id=models.model_id, statistic=draws.mean(1))
    for severity in distinct(models.severity):
        own = draws[models.severity == severity]
        tables.add_result(source, severity, "statistic", mean_of(own.mean(1)))
        tables.add_result(source, severity, "deviation", mean_of(own.std(1, ddof=1)))
        for cut in thresholds if source.detector == "activation" else ():
            flagged = mean_of((own >= cut).mean(1))
            tables.add_result(_narrowed(source, f"threshold={cut:g}"), severity, "flagged", flagged)


def add_out_of_domain(source: Source, means: Floats, models: Roster, tables: Tables) -> None:
    """One layer's. It joins the groups' curves of activation by layer."""
    for severity in distinct(models.severity):
        own = means[models.severity == severity]
        tables.add_result(source, severity, "activation", mean_of(own, most=np.inf))
    layer, curves = source.settings.partition("=")[2], replace(source, settings="")
    for family in distinct(models.family):
        own = means[models.family == family]
        tables.add_point(curves, family, "by_layer", FOREIGN, layer, mean_of(own, most=np.inf))


def _narrowed(source: Source, setting: str) -> Source:
    return replace(source, settings=f"{source.settings},{setting}".lstrip(","))
