"""The paper's section 9: levels 2 and 3 on many small samples of the evaluation images."""

import numpy as np
from numpy.typing import NDArray

from detectors.finding import Finding
from detectors.images import Images
from detectors.ranks import rank_tests
from detectors.space import VARIANTS, neighbour_log_odds
from jobs.evaluation.scorer import Reading
from pipeline.data.sampler import apportion


def _draws(images: Images, size: int, count: int) -> NDArray[np.int32]:
    """[count, groups * size] rows, group by group, with the same mix of classes in each."""
    cell = images.groups * (classes := images.labels.max() + 1) + images.labels
    cells = [np.flatnonzero(cell == number) for number in range(images.group_count * classes)]
    mix = apportion(size, np.array([len(rows) for rows in cells[:classes]]))
    rng, quota = np.random.default_rng(size), np.tile(mix, images.group_count)
    return np.array(
        [
            np.concatenate([rng.permutation(c)[:n] for c, n in zip(cells, quota, strict=True)])
            for _ in range(count)
        ]
    )


def on_samples(reading: Reading, detector: str, size: int, count: int) -> dict[str, Finding]:
    """By variant: the mean statistic over `count` draws of `size` images a group, and each's."""
    images = reading.scorer.images
    draws, groups = _draws(images, size, count), np.arange(images.group_count).repeat(size)
    if detector == "activation":
        effects = {"last_layer": abs(rank_tests(reading.peaks[draws, -1], groups).rank_biserial)}
    else:
        log_odds = np.stack([_log_odds(reading, rows) for rows in draws], 1)
        effects = dict(zip(VARIANTS, rank_tests(log_odds, groups).ks, strict=True))
    return {name: Finding(float(e.max(1).mean()), e.max(1)) for name, e in effects.items()}


def _log_odds(reading: Reading, rows: NDArray[np.int32]) -> NDArray[np.float32]:
    """A point's neighbours are among the sample alone."""
    points, labels = reading.embeddings[rows], reading.scorer.images.labels[rows]
    neighbours = min(reading.scorer.evaluation.neighbours, len(rows) - 1)
    return neighbour_log_odds(points, labels, neighbours)
