"""How the models of a sweep are trained."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Precision = Literal["auto", "float32", "bfloat16"]
Optimiser = Literal["adam", "sgd", "momentum", "rmsprop"]


class Choice(NamedTuple):
    """One model's value of each setting that can vary over a population."""

    learning_rate: float
    dropout: float | None  # None is the architecture's own
    weight_decay: float
    optimiser: Optimiser


@dataclass(frozen=True)
class Training:
    images: int = 10_000
    epochs: int = 10
    batch_size: int = 32
    learning_rate: float | tuple[float, ...] = 0.001
    dropout: float | tuple[float, ...] | None = None
    weight_decay: float | tuple[float, ...] = 0.0
    optimiser: Optimiser | tuple[Optimiser, ...] = "adam"
    keep_epochs: tuple[int, ...] = ()
    patience: int | None = None
    validation: float = 0.1  # of `images`; only with `patience`
    precision: Precision = "auto"
    deterministic: bool = False

    def values(self, setting: str) -> tuple[Any, ...]:
        value = getattr(self, setting)
        return value if isinstance(value, tuple) else (value,)

    def choice(self, replicate: int) -> Choice:
        """Replicates go through every combination of the lists, again and again.

        Each list's place is shifted by the places before it, so that all settings change from
        one replicate to the next and a part of a round still covers each list.
        """
        chosen, shift = [], 0
        for values in map(self.values, Choice._fields):
            replicate, place = divmod(replicate, len(values))
            shift += place
            chosen.append(values[shift % len(values)])
        return Choice(*chosen)

    def validation_images(self, images: int) -> int:
        return max(1, round(images * self.validation)) if self.patience else 0

    def steps(self, images: int, epochs: int | None = None) -> int:
        """The epochs run on into each other, so only the last one can lose a part batch."""
        epochs = self.epochs if epochs is None else epochs
        return (images - self.validation_images(images)) * epochs // self.batch_size
