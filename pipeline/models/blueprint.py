"""A network as a list of operations, which other frameworks' models are built from."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from pipeline.models.architecture import Architecture, Conv, ImageShape, Residual, Stack

INPUT = "images"
NORM_EPSILON = 1e-3

Kind = Literal["conv", "norm", "dense", "relu", "pool", "add", "flatten", "mean"]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Step:
    kind: Kind
    name: str  # of its result, and of its layer if it has weights
    inputs: tuple[str, ...]
    shape: Shape  # of its result for one image, channels last
    tensors: dict[str, Shape]
    size: int = 1
    stride: int = 1
    padding: int = 0


@dataclass(frozen=True)
class Blueprint:
    """All that a stored model needs, besides its weights, to classify images."""

    architecture: Architecture
    image: ImageShape
    classes: tuple[str, ...]

    @classmethod
    def from_recipe(cls, recipe: dict[str, Any]) -> "Blueprint":
        model, data = recipe["model"], recipe["data"]
        architecture: Architecture
        if "stem" in model:
            architecture = Residual(model["stem"], tuple(model["blocks"]))
        else:  # without its dropout, which only training uses
            conv = tuple(Conv(**layer) for layer in model["conv"])
            architecture = Stack(conv, tuple(model["dense"]), batch_norm=model["batch_norm"])
        return cls(architecture, tuple(data["image"]), tuple(data["classes"]))

    @cached_property
    def steps(self) -> dict[str, Step]:
        """By name, in order. The last gives the logits."""
        graph = _Graph(self.image)
        if isinstance(self.architecture, Stack):
            embedding = _stack(graph, self.architecture)
        else:
            embedding = _residual(graph, self.architecture)
        graph.dense(embedding, "output", len(self.classes))
        return graph.steps

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """Of the store's columns, in the network's order."""
        return {
            f"{step.name}_{name}": shape
            for step in self.steps.values()
            for name, shape in step.tensors.items()
        }


class _Graph:
    """Each method adds a step after the one named `x`, and gives the new one's name."""

    def __init__(self, image: ImageShape) -> None:
        self._image = image
        self.steps: dict[str, Step] = {}

    def _shape(self, x: str) -> Shape:
        return self._image if x == INPUT else self.steps[x].shape

    def _then(self, step: Step) -> str:
        self.steps[step.name] = step
        return step.name

    def _sides(self, x: str, size: int, stride: int, padding: int) -> Shape:
        return tuple((side + 2 * padding - size) // stride + 1 for side in self._shape(x)[:2])

    def conv(
        self, x: str, name: str, layer: Conv, stride: int = 1, padding: int = 0, bias: bool = True
    ) -> str:
        window = layer.size, stride, padding
        tensors: dict[str, Shape] = {
            "kernel": (layer.size, layer.size, self._shape(x)[-1], layer.filters)
        }
        if bias:
            tensors["bias"] = (layer.filters,)
        shape = (*self._sides(x, *window), layer.filters)
        return self._then(Step("conv", name, (x,), shape, tensors, *window))

    def norm(self, x: str, layer: str) -> str:
        tensors = dict.fromkeys(("scale", "bias", "mean", "var"), self._shape(x)[-1:])
        return self._then(Step("norm", f"{layer}_norm", (x,), self._shape(x), tensors))

    def dense(self, x: str, name: str, width: int) -> str:
        tensors = {"kernel": (*self._shape(x), width), "bias": (width,)}
        return self._then(Step("dense", name, (x,), (width,), tensors))

    def relu(self, x: str) -> str:
        return self._then(Step("relu", f"{x}_relu", (x,), self._shape(x), {}))

    def pool(self, x: str, layer: str, size: int, padding: int = 0) -> str:
        shape = (*self._sides(x, size, 2, padding), self._shape(x)[-1])
        return self._then(Step("pool", f"{layer}_pool", (x,), shape, {}, size, 2, padding))

    def add(self, x: str, skip: str, name: str) -> str:
        return self._then(Step("add", name, (x, skip), self._shape(x), {}))

    def flatten(self, x: str) -> str:
        return self._then(Step("flatten", "flat", (x,), (math.prod(self._shape(x)),), {}))

    def mean(self, x: str) -> str:
        return self._then(Step("mean", "mean", (x,), (1, 1, self._shape(x)[-1]), {}))


def _stack(graph: _Graph, stack: Stack) -> str:
    def activated(layer: str) -> str:
        return graph.norm(graph.relu(layer), layer) if stack.batch_norm else graph.relu(layer)

    x = INPUT
    for index, conv in enumerate(stack.conv):
        x = graph.pool(activated(graph.conv(x, f"conv{index}", conv)), f"conv{index}", 2)
    x = graph.flatten(x)
    for index, width in enumerate(stack.dense):
        x = activated(graph.dense(x, f"dense{index}", width))
    return x


def _residual(graph: _Graph, residual: Residual) -> str:
    def conv(x: str, name: str, filters: int, size: int = 1, stride: int = 1) -> str:
        return graph.norm(graph.conv(x, name, Conv(filters, size), stride, size // 2, False), name)

    x = graph.pool(graph.relu(conv(INPUT, "conv0", residual.stem, 7, 2)), "conv0", 3, 1)
    places = [(stage, block) for stage, n in enumerate(residual.blocks) for block in range(n)]
    for number, (stage, block) in enumerate(places, 1):
        name, narrow = f"conv{number}", residual.stem << stage
        stride = 2 if stage and not block else 1
        skip = x if block else conv(x, f"{name}_skip", 4 * narrow, stride=stride)
        x = graph.relu(conv(x, f"{name}_a", narrow, stride=stride))
        x = graph.relu(conv(x, f"{name}_b", narrow, size=3))
        x = graph.relu(graph.add(conv(x, f"{name}_c", 4 * narrow), skip, name))
    return graph.flatten(graph.mean(x))
