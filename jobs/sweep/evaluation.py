"""The `evaluation` section of a sweep file. See docs/detectors.md."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

Block = Literal[
    "symmetric", "dxd+max", "dxd+conv", "1x1+max", "1x1+conv", "1x1x1+max", "dxdxc", "mlp"
]


@dataclass(frozen=True)
class SampleSize:
    images: tuple[int, ...] = (100, 1000)  # a group
    draws: int = 100
    models: int = 3  # a family
    thresholds: tuple[float, ...] = (0.1, 0.2)  # for level 3


@dataclass(frozen=True)
class Studies:
    thresholds: bool = False
    neighbours: tuple[int, ...] = ()
    sample_size: SampleSize | None = None
    out_of_domain: str | None = None  # a folder, or `samples`
    learning_curve: tuple[int, ...] = ()  # models a class
    transfer: bool = False


@dataclass(frozen=True)
class Evaluation:
    false_positive_rate: float = 0.05
    neighbours: int = 100
    blocks: tuple[Block, ...] = ("symmetric",)
    controls: bool = True
    detector_width: int = 32
    detector_epochs: int = 40
    studies: Studies = field(default_factory=Studies)

    @property
    def most_neighbours(self) -> int:
        return max([self.neighbours, *self.studies.neighbours])

    def ranges(self) -> Iterator[tuple[str, float, float, float]]:
        """Each number's key and value, with the least and the most that it may be."""
        yield "false_positive_rate", self.false_positive_rate, 0.0001, 0.5
        yield "neighbours", self.neighbours, 1, 100_000
        yield "blocks (its length)", len(self.blocks), 1, 100
        yield "detector_width", self.detector_width, 1, 4096
        yield "detector_epochs", self.detector_epochs, 1, 10_000
        for count in self.studies.neighbours:
            yield "studies.neighbours", count, 1, 100_000
        for count in self.studies.learning_curve:
            yield "studies.learning_curve", count, 1, 10_000_000
        if sample := self.studies.sample_size:
            yield "studies.sample_size.draws", sample.draws, 2, 10_000
            yield "studies.sample_size.models", sample.models, 1, 10_000_000
            for count in sample.images:
                yield "studies.sample_size.images", count, 2, 10_000_000
            for cut in sample.thresholds:
                yield "studies.sample_size.thresholds", cut, 0, 1
