"""The classes that level 4 tells apart, and the models that it has for them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jobs.evaluation.tables import Roster, distinct
from pipeline.data.dataset import HALVES
from pipeline.store.plans import UNBIASED


@dataclass(frozen=True)
class Examples:
    models: Roster
    labels: NDArray[np.intp]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: NDArray[np.intp | np.bool_]) -> "Examples":
        return Examples(self.models[rows], self.labels[rows])

    @property
    def per_class(self) -> int:
        """In the smallest."""
        return int(np.bincount(self.labels).min())

    def ranks(self) -> NDArray[np.intp]:
        """Each model's place within its class."""
        ranks = np.empty_like(self.labels)
        for label, count in enumerate(np.bincount(self.labels)):
            ranks[self.labels == label] = np.arange(count)
        return ranks


@dataclass(frozen=True, eq=False)
class Contest:
    severity: str
    classes: dict[str, str | None]  # each with the group that it favours
    train: Examples
    test: Examples

    @property
    def share(self) -> float:
        return float(self.train.models.share.max())


def contests(roster: Roster) -> list[Contest]:
    """One per severity, of the classes that have sound models on both halves."""
    roster = roster[roster.status == "ok"]
    class_of = np.where(roster.severity == UNBIASED, UNBIASED, roster.family)
    found = []
    for severity in distinct(roster.severity[roster.severity != UNBIASED]):
        classes = {
            name: roster.favoured[class_of == name][0]
            for name in distinct(class_of[np.isin(roster.severity, [severity, UNBIASED])])
            if set(roster.partition[class_of == name]) == set(HALVES)
        }
        if len(classes) > 1:
            number = {name: label for label, name in enumerate(classes)}
            labels = np.array([number.get(name, -1) for name in class_of])
            halves = (
                Examples(roster, labels)[(labels >= 0) & (roster.partition == h)] for h in HALVES
            )
            found.append(Contest(severity, classes, *halves))
    return found
