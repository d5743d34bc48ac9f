"""The images that levels 1 to 3 read: chosen at equal class mix, and resampled for intervals."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from detectors.arrays import Floats, Indices

RESAMPLES = 40
_FOLDS = 32


def equal_mix_rows(labels: NDArray[np.integer], groups: NDArray[np.integer]) -> Indices:
    """Rows that give every group the same number of images of each class.

    Groups with different class mixes differ at every level even in a fair model.
    """
    rng, names, rows = np.random.default_rng(0), np.unique(groups), []
    for label in np.unique(labels):
        cells = [np.flatnonzero((labels == label) & (groups == group)) for group in names]
        rows += [rng.choice(cell, min(map(len, cells)), replace=False) for cell in cells]
    return np.sort(np.concatenate(rows))


@dataclass(frozen=True)
class Images:
    """Their labels and groups, numbered from 0, and one bootstrap that all models share.

    The bootstrap draws folds of images, so that a model's resamples cost one small product.
    """

    labels: Indices
    groups: Indices
    folds: Indices
    draws: Floats  # [1 + RESAMPLES, folds]: how often each fold counts; first, once each

    @classmethod
    def of(cls, labels: NDArray[np.integer], groups: NDArray[np.integer]) -> "Images":
        rng = np.random.default_rng(0)
        count = min(_FOLDS, int(np.bincount(groups).min()))
        folds = np.empty(len(labels), np.intp)
        folds[np.lexsort((rng.random(len(labels)), labels, groups))] = (
            np.arange(len(labels)) % count
        )
        draws = rng.multinomial(count, np.full(count, 1 / count), RESAMPLES)
        return cls(
            labels.astype(np.intp),
            groups.astype(np.intp),
            folds,
            np.vstack([np.ones(count), draws]),
        )

    @property
    def group_count(self) -> int:
        return int(self.groups.max()) + 1

    def tally(self, bins: Indices, count: int, weights: NDArray[np.bool_] | None = None) -> Floats:
        """Images per group and bin, [1 + RESAMPLES, groups, count]."""
        cells = self.group_count * count
        index = self.folds * cells + self.groups * count + bins
        per_fold = np.bincount(index, weights, self.draws.shape[1] * cells).reshape(-1, cells)
        return np.asarray(self.draws @ per_fold).reshape(-1, self.group_count, count)

    def group_means(self, values: NDArray[np.float32]) -> Floats:
        """[images, columns] to [groups, columns]."""
        members = self.groups == np.arange(self.group_count)[:, None]
        return np.asarray((members / members.sum(1, keepdims=True)) @ values)
