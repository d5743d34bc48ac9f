"""How every model of a sweep is trained."""

from dataclasses import dataclass
from typing import Literal

Precision = Literal["auto", "float32", "bfloat16"]


@dataclass(frozen=True)
class Training:
    images: int = 10_000
    epochs: int = 10
    batch_size: int = 32
    learning_rate: float = 0.001
    precision: Precision = "auto"
    deterministic: bool = False

    def steps(self, images: int) -> int:
        """The epochs run on into each other, so only the last one can lose a part batch."""
        return images * self.epochs // self.batch_size
