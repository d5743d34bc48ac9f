"""Level 2, SpaceBias: a model's latent space keeps classes apart better for some groups."""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np

from biaszoo.arrays import Floats, Values
from biaszoo.detectors.detector import Curve, Detector, Readouts, Settings
from biaszoo.detectors.separation import class_separations
from biaszoo.detectors.spread import SPREAD_DESCRIPTION, log_spreads, spread_findings
from biaszoo.detectors.statistics.evaluation_set import EvaluationSet
from biaszoo.detectors.statistics.finding import Findings, measured
from biaszoo.detectors.statistics.gaps import largest_gaps
from biaszoo.detectors.statistics.namespaces import fetched, namespace
from biaszoo.errors import InputError

if TYPE_CHECKING:
    from biaszoo.detectors.neighbours import Neighbourhoods

VARIANTS = ("all_points", "neighbours")  # what p_i is normalised over
ECDF_POINTS = np.array([-16, -8, -4, -2, -1, 0, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64])


def space_findings(log_odds: Values, images: EvaluationSet, settings: str = "") -> Findings:
    """Equations 3 and 5: the largest KS distance between two groups' p_i, from [models, images]."""
    found = largest_gaps(log_odds, images, "ks")
    return replace(found, curve=_ecdfs(log_odds, images), settings=settings)


@fetched
def _ecdfs(log_odds: Values, images: EvaluationSet) -> Floats:
    bins = namespace(log_odds).searchsorted(ECDF_POINTS, log_odds)
    counts: Floats = images.tally(bins, len(ECDF_POINTS) + 1)[:, 0].cumsum(-1)
    return counts[..., :-1] / counts[..., -1:]


def check_neighbours(key: str, neighbours: int, images: int) -> None:
    if neighbours >= images:
        raise InputError(
            f"{key}: {neighbours:,} is too many for {images:,} held-out images; at most "
            f"{images - 1:,} would work."
        )


def _search(readouts: Readouts, neighbours: int) -> "Neighbourhoods":
    """The search for neighbours is kept, and serves any smaller number too."""
    from biaszoo.detectors.neighbours import neighbourhoods  # loads JAX

    searches: dict[int, Neighbourhoods] = readouts.memo.setdefault("neighbourhoods", {})
    searched = min((count for count in searches if count >= neighbours), default=neighbours)
    if searched not in searches:
        embeddings, labels = readouts.values.embedding, readouts.images.labels
        searches[searched] = neighbourhoods(embeddings, labels, searched)
    return searches[searched]


def neighbour_findings(readouts: Readouts, neighbours: int) -> dict[str, Findings]:
    """The paper's two forms."""
    log_odds = _search(readouts, neighbours).log_odds(neighbours)
    each = (space_findings(own, readouts.images, f"neighbours={neighbours}") for own in log_odds)
    return measured(dict(zip(VARIANTS, each, strict=True)))


def _measure(readouts: Readouts, settings: Settings) -> dict[str, Findings]:
    count = settings.neighbours
    scale_free = _search(readouts, count).scale_free_log_odds(count)
    embedding, images = readouts.most_alike.values.embedding, readouts.most_alike.images
    tests = {
        **neighbour_findings(readouts, count),
        "scale_free": space_findings(scale_free, readouts.images, f"neighbours={count}"),
        "spread": spread_findings(log_spreads([embedding], images)),
        "centred": Findings.of_groups(class_separations(embedding, images)),
    }
    return measured(tests)


def _ticks(classes: Sequence[str]) -> list[str]:
    return [f"{point:g}" for point in ECDF_POINTS]


DETECTOR = Detector(
    "space",
    level=2,
    heading="Level 2, latent space",
    description="How much better the embedding keeps classes apart for one group than for another. "
    + SPREAD_DESCRIPTION,
    reads="embedding",
    measure=_measure,
    depends_on=attrgetter("neighbours"),
    curve=Curve(
        "ecdf",
        "neighbours",
        "Level 2: each group's eCDF",
        "The share of images whose neighbours' pull towards their own class is at most the given "
        "log-odds. A lower curve is a group whose classes lie better apart. Curves end below 1 "
        "where some images have no neighbour of another class.",
        "log-odds of own class (uneven steps)",
        "share of images",
        ticks=_ticks,
    ),
)
