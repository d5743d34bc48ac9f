"""The classes that level 4 tells apart, and the models that it has for them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jobs.evaluation.design import rival_families
from jobs.evaluation.tables import Roster
from jobs.sweep.experiment import Experiment
from pipeline.data.dataset import HALVES
from pipeline.store.plans import UNBIASED


@dataclass(frozen=True)
class Contest:
    severity: str
    classes: dict[str, str | None]  # each with the group that it favours
    models: Roster  # the first half's, then the second's
    labels: NDArray[np.intp]


def contests(experiment: Experiment, roster: Roster) -> list[Contest]:
    """One per severity, of the classes that have sound models on both halves."""
    roster = roster[roster.status == "ok"]
    roster = roster[np.argsort(roster.partition != HALVES[0], kind="stable")]
    class_of = np.where(roster.severity == UNBIASED, UNBIASED, roster.family)
    found = []
    for severity, rivals in rival_families(experiment).items():
        named = {UNBIASED if f.severity == UNBIASED else f.name: f.favoured for f in rivals}
        classes = {
            name: favoured
            for name, favoured in named.items()
            if set(roster.partition[class_of == name]) == set(HALVES)
        }
        labels = np.array(
            [list(classes).index(name) if name in classes else -1 for name in class_of]
        )
        if len(classes) > 1:
            found.append(Contest(severity, classes, roster[labels >= 0], labels[labels >= 0]))
    return found
