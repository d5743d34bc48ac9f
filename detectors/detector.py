"""The Detector seam: what a detector is given, and what it must say about itself."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal, NamedTuple

from biaszoo.arrays import Indices, Values
from biaszoo.detectors.statistics.evaluation_set import EvaluationSet
from biaszoo.detectors.statistics.finding import Findings

Part = Literal["logits", "embedding", "activations", "weights"]


class Readout(NamedTuple):
    """What a model computes for some images, as NumPy arrays.

    `logits` is [images, classes]. `embedding`, the input of the last dense layer, is [images,
    features]. `activations` has one [images, filters] for each convolution: its feature maps'
    spatial means, after the activation function and before pooling.
    """

    logits: Values
    embedding: Values
    activations: tuple[Values, ...]

    def take(self, index: Any) -> "Readout":
        """The same index into every array."""
        layers = tuple(layer[index] for layer in self.activations)
        return Readout(self.logits[index], self.embedding[index], layers)


@dataclass(frozen=True, eq=False)
class Readouts:
    """What several models computed for the same images. Arrays are [models, images, ...]."""

    values: Readout
    images: EvaluationSet
    # The same models on images that differ in nothing but their group, where the data has such.
    counterfactual: "Readouts | None" = None
    memo: dict[str, Any] = field(default_factory=dict)  # for work that several tests share

    @property
    def most_alike(self) -> "Readouts":
        """The counterfactual ones where there are any: no gap is then due to the images drawn."""
        return self.counterfactual or self

    def __len__(self) -> int:
        return len(self.values.logits)

    def __iter__(self) -> Iterator[Readout]:
        return map(self.values.take, range(len(self)))


class Settings(NamedTuple):
    """Those of a sweep's `evaluation`, or of an audit, that detectors may read."""

    neighbours: int


@dataclass(frozen=True)
class Curve:
    """The meaning of a detector's `Findings.curve`, for the table `profiles` and for figures."""

    name: str
    variant: str  # the one that is drawn
    heading: str
    caption: str
    x_label: str
    y_label: str
    ticks: Callable[[Sequence[str]], Iterable[object]]  # the points' names, from the classes'
    most: float = 1

    def names(self, classes: Sequence[str], points: int) -> list[str]:
        return list(map(str, islice(self.ticks(classes), points)))


def _no_settings(settings: Settings) -> None:
    return None


def _learns_nothing(findings: Findings, favoured: Indices) -> dict[str, Findings]:
    return {}


@dataclass(frozen=True)
class Detector:
    name: str
    level: int | None  # None for a user's own
    heading: str
    description: str
    reads: Part
    # Findings by variant. None at level 4, whose detectors are first fitted on a population.
    measure: Callable[[Readouts, Settings], dict[str, Findings]] | None
    # All that its numbers depend on besides the weights and images, as JSON. A change here has
    # stored models measured again.
    depends_on: Callable[[Settings], Any] = _no_settings
    curve: Curve | None = None
    # Further tests by variant, from one of its tests on a whole population, and the group that each
    # model favours. That is -1 for the models that it must not learn from.
    learn: Callable[[Findings, Indices], dict[str, Findings]] = _learns_nothing
