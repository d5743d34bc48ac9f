"""How many models each severity has, how many of them failed, and how good the rest are."""

import numpy as np

from detectors.verdicts import Estimate, mean_of
from jobs.evaluation.tables import Roster, Source, Tables, distinct

POPULATION = Source("population")


def take_census(roster: Roster, tables: Tables, tested: bool = True) -> None:
    """Collapse and the groups' accuracies are known only for models `tested` on images."""
    for severity in distinct(roster.severity):
        models = roster[roster.severity == severity]
        for status in ("ok", "collapsed", "diverged") if tested else ("ok", "diverged"):
            count = Estimate(int((models.status == status).sum()), None, None, len(models))
            tables.add_result(POPULATION, severity, status, count)
        if len(accuracies := models.accuracy[(models.status == "ok") & ~np.isnan(models.accuracy)]):
            tables.add_result(POPULATION, severity, "accuracy", mean_of(accuracies))
    sound = roster[(roster.status == "ok") & tested]
    for family in distinct(sound.family):
        models_by_group = [dict(pairs) for pairs in sound.group_accuracy[sound.family == family]]
        for group in models_by_group[0]:
            mean = mean_of(np.array([model[group] for model in models_by_group]))
            tables.add_point(POPULATION, family, "accuracy", group, "", mean)
