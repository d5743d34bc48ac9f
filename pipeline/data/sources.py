"""The `data` section of a sweep file, and the images that it names."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pipeline.data.dataset import Dataset
from pipeline.data.digits import COLOURS, load_mnist, load_mnist_5k
from pipeline.errors import InputError


@dataclass(frozen=True)
class Data:
    source: Literal["mnist-5k", "mnist"] = "mnist-5k"
    path: Path | None = None
    colours: tuple[str, ...] = ("red", "green", "blue")


def load_dataset(data: Data) -> Dataset:
    if len(set(data.colours) & set(COLOURS)) < len(data.colours):
        raise InputError(
            f"data.colours: {list(data.colours)} must be different ones of {', '.join(COLOURS)}."
        )
    if data.source == "mnist":
        return load_mnist(data.path, data.colours)
    if data.path:
        raise InputError(
            f"data.path: mnist-5k reads no folder. For {data.path}, use source: mnist."
        )
    return load_mnist_5k(data.colours)
