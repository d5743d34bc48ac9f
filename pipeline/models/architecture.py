"""Architectures as plain data, so that a sweep can be planned without JAX."""

import math
from dataclasses import dataclass
from typing import ClassVar

from pipeline.errors import InputError

ImageShape = tuple[int, int, int]  # height, width, channels


@dataclass(frozen=True)
class Conv:
    filters: int
    size: int = 3


@dataclass(frozen=True)
class Cost:
    """What one model takes, for sizing shards and batches."""

    parameters: int
    products: int  # multiply-adds to classify one image
    map_values: int  # values in one image's feature maps


@dataclass(frozen=True)
class Stack:
    """Unpadded convolutions, each with ReLU and a 2x2 max-pool, then dense layers."""

    conv: tuple[Conv, ...]
    dense: tuple[int, ...] = ()
    dropout: float = 0.0
    batch_norm: bool = False

    @property
    def is_pooled(self) -> bool:
        """Whether nothing in training reads a map before it is pooled."""
        return not self.batch_norm

    def pooled_side(self, side: int) -> int:
        """One side of the last feature map, from that side of the image."""
        for layer in self.conv:
            side = (side - layer.size + 1) // 2
        return side

    def needed_side(self, pooled_side: int) -> int:
        """How many pixels reach a last feature map of this side: pooling drops the rest."""
        for layer in reversed(self.conv):
            pooled_side = 2 * pooled_side + layer.size - 1
        return pooled_side

    def cost(self, image: ImageShape, classes: int) -> Cost:
        height, width, channels = image
        if self.pooled_side(min(height, width)) < 1:
            side = self.needed_side(1)
            raise InputError(
                f"model: its {len(self.conv)} convolutions need images of at least {side}x{side} "
                f"pixels, and these are {height}x{width}. Each is unpadded and pooled, so use "
                "fewer or smaller ones."
            )
        layers = []  # inputs, outputs, positions
        for layer in self.conv:
            height, width = height - layer.size + 1, width - layer.size + 1
            layers.append((layer.size**2 * channels, layer.filters, height * width))
            height, width, channels = height // 2, width // 2, layer.filters
        widths = (height * width * channels, *self.dense)
        layers += [(*pair, 1) for pair in zip(widths, self.dense, strict=False)]
        return _total(layers, 5 if self.batch_norm else 1, widths[-1], classes)


@dataclass(frozen=True)
class Residual:
    """A 7x7 stem, then stages of bottleneck blocks, each stage twice as wide as the last."""

    stem: int
    blocks: tuple[int, ...]
    dense: ClassVar[tuple[int, ...]] = ()
    dropout: ClassVar[float] = 0.0
    is_pooled: ClassVar[bool] = False

    def cost(self, image: ImageShape, classes: int) -> Cost:
        def positions(stride: int) -> int:
            return math.ceil(image[0] / stride) * math.ceil(image[1] / stride)

        layers, channels = [(49 * image[2], self.stem, positions(2))], self.stem
        for stage, blocks in enumerate(self.blocks):
            narrow, area = self.stem << stage, positions(4 << stage)
            layers.append((channels, 4 * narrow, area))
            for _ in range(blocks):
                layers += [(channels, narrow, area), (9 * narrow, narrow, area)]
                layers.append((narrow, 4 * narrow, area))
                channels = 4 * narrow
        return _total(layers, 4, channels, classes)


def _total(
    layers: list[tuple[int, int, int]], per_output: int, embedding: int, classes: int
) -> Cost:
    """`per_output` counts a unit's bias and batch-norm values."""
    return Cost(
        parameters=sum((inputs + per_output) * outputs for inputs, outputs, _ in layers)
        + (embedding + 1) * classes,
        products=sum(map(math.prod, layers)) + embedding * classes,
        map_values=sum(outputs * positions for _, outputs, positions in layers),
    )


Architecture = Stack | Residual

NAMED: dict[str, Architecture] = {
    "mnist-cnn": Stack((Conv(16, 5), Conv(32), Conv(64)), dense=(64,), dropout=0.3),
    "face-cnn": Stack((Conv(24, 5), Conv(48), Conv(48), Conv(64), Conv(64)), dense=(128,)),
    "face-resnet": Residual(stem=32, blocks=(3, 4)),
    "emotion-cnn": Stack(
        (Conv(32), Conv(64), Conv(128), Conv(256)), dense=(256, 128), dropout=0.5, batch_norm=True
    ),
}
