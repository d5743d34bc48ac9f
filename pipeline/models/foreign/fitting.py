"""Fits the layers of a weight file to the architecture that a user names."""

import json
import math
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import numpy as np

from biaszoo.arrays import Values
from biaszoo.errors import InputError
from biaszoo.pipeline.models.blueprint import Blueprint
from biaszoo.pipeline.models.foreign.folding import with_own_norms
from biaszoo.pipeline.models.foreign.torch_layout import torch_layout
from biaszoo.pipeline.models.foreign.weight_files import UNREADABLE, WeightFile
from biaszoo.pipeline.models.layers import NORM_EPSILON, Architecture, Shape, Step
from biaszoo.pipeline.models.residual import Residual
from biaszoo.pipeline.models.stack import Stack

Layer = tuple[str, list[Values]]

_KINDS = {4: "conv", 2: "dense", 1: "norm"}  # by the axes of a layer's first array
_PLURALS = {"conv": "convolutions", "dense": "dense layers", "norm": "batch norms"}
_SHORTCUT = re.compile(r"shortcut|skip|downsample|proj|_0_conv$", re.IGNORECASE)


def blueprint_for(
    file: WeightFile, architecture: Architecture, sides: tuple[int, int]
) -> Blueprint:
    """The numbers of channels and of classes are the file's own."""
    kinds = _by_kind(file)
    first, *_ = own = [layer for layer in architecture.layers(1) if layer.kind in _PLURALS]
    if not kinds["dense"] or not kinds[first.kind]:
        raise InputError("it lacks convolutions or dense layers, which the architecture has")
    kernels = [_kernel(file, layer) for layer in kinds[first.kind]]
    window = (first.size,) * 2 * (first.kind == "conv")
    fits = (k for k in kernels if (*k[:-2], k[-1]) == (*window, first.width))
    inputs = next(fits, kernels[0])[-2]
    channels = inputs if window else max(1, inputs // math.prod(sides))
    widths = [_kernel(file, layer)[-1] for layer in kinds["dense"]]
    others = Counter(widths) - Counter(layer.width for layer in own[:-1] if layer.kind == "dense")
    classes = next(iter(others)) if others.total() == 1 else widths[-1]
    return Blueprint(architecture, (*sides, channels), tuple(map(str, range(classes))))


def fitted(
    file: WeightFile, blueprint: Blueprint, epsilon: float | None = None, fold_norms: bool = False
) -> dict[str, Values]:
    """The store's columns, or an error that says where the two differ.

    `epsilon` is that of the file's batch norms. With `fold_norms`, each comes before its
    activation, and becomes part of the layer before it.
    """
    steps = {name: step for name, step in blueprint.steps.items() if step.tensors}
    if sorted(name for name, _ in file.layers) == sorted(steps):
        pairs, usual = [(steps[layer[0]], layer) for layer in file.layers], NORM_EPSILON
    else:
        pairs, usual = _pairs(file, blueprint, fold_norms), file.epsilon
    layout, tensors = torch_layout(blueprint) if file.from_torch else {}, {}
    for step, (name, arrays) in pairs:
        shapes = step.tensors
        if step.kind != "norm":
            shapes = {"kernel": shapes["kernel"], "bias": (step.width,)}
            arrays = arrays + [np.zeros(step.width, np.float32)] * (len(arrays) == 1)
        columns = {f"{step.name}_{tensor}": shape for tensor, shape in shapes.items()}
        wanted = [layout[c].shape if c in layout else shape for c, shape in columns.items()]
        if (found := [array.shape for array in arrays]) != wanted:
            height, width, _ = blueprint.image
            raise InputError(
                f"its layer {name} has the shapes {found}, and the architecture's {step.name} has "
                f"{wanted} for images of {height}x{width}{_suggestion(file, blueprint)}"
            )
        for column, array in zip(columns, arrays, strict=True):
            tensors[column] = layout[column].to_store(array) if column in layout else array
    return with_own_norms(tensors, blueprint, epsilon or usual)


def _pairs(file: WeightFile, blueprint: Blueprint, fold_norms: bool) -> list[tuple[Step, Layer]]:
    """Each step with its layer. The file's n-th batch norm is that of its n-th layer with one."""
    kinds, steps = _by_kind(file), blueprint.steps
    wanted = {kind: [s for s in steps.values() if s.kind == kind] for kind in kinds}
    if fold_norms:
        hidden = wanted["dense"][:-1] * (len(kinds["norm"]) != len(wanted["conv"]))
        wanted["norm"] = list(map(_norm_after, wanted["conv"] + hidden))
    for kind, layers in kinds.items():
        if len(layers) != len(wanted[kind]):
            raise InputError(
                f"it has {len(layers)} {_PLURALS[kind]}, and the architecture has "
                f"{len(wanted[kind])}{_suggestion(file, blueprint)}"
            )
    convolutions = kinds["conv"]
    if isinstance(blueprint.architecture, Residual):
        convolutions = _by_shape(file, wanted["conv"], _shortcut_first(file, wanted["conv"]))
    layers = convolutions + _by_shape(file, wanted["dense"], kinds["dense"])
    pairs = list(zip(wanted["conv"] + wanted["dense"], layers, strict=True))
    norms = {step.name: step for step in wanted["norm"]}
    norm_of = {id(layer[1]): norms.get(f"{step.name}_norm") for step, layer in pairs}
    in_order = (norm for _, arrays in file.layers if (norm := norm_of.get(id(arrays))))
    return pairs + list(zip(in_order, kinds["norm"], strict=True))


def _norm_after(step: Step) -> Step:
    tensors = dict.fromkeys(("scale", "bias", "mean", "var"), step.shape[-1:])
    return replace(step, kind="norm", name=f"{step.name}_norm", tensors=tensors)


def _by_shape(file: WeightFile, steps: list[Step], layers: list[Layer]) -> list[Layer]:
    """Each step takes the first layer left that fits it. If one has none, the order stays."""
    shapes, left, taken = [_kernel(file, layer) for layer in layers], list(layers), []
    for step in steps:
        if step.tensors["kernel"] not in shapes:
            return layers
        taken.append(left.pop(place := shapes.index(step.tensors["kernel"])))
        del shapes[place]
    return taken


def _shortcut_first(file: WeightFile, steps: list[Step]) -> list[Layer]:
    """The convolutions. The first block's shortcut has the shape of its last one, and moves up."""
    layers = _by_kind(file)["conv"]
    shapes = [_kernel(file, layer) for layer in layers]
    own = [step.tensors["kernel"] for step in steps]
    if Counter(shapes) != Counter(own):
        return layers
    first, *later = (place for place, step in enumerate(steps) if step.name.endswith("_skip"))
    alike = [place for place, shape in enumerate(shapes) if shape == own[first]]
    pooled = _after_max_pool(file.graph)
    found = [n for n in alike if _SHORTCUT.search(layers[n][0]) or layers[n][0] in pooled]
    if len(found) != 1 and later:  # shapes show the order in the next stage's first block
        shortcut, _, _, last = own[later[0] : later[0] + 4]
        found = [alike[shapes.index(shortcut) > shapes.index(last)]]
    if len(found) != 1 and not file.from_graph:
        raise InputError(
            f"its layers {', '.join(layers[n][0] for n in alike)} have one shape, and any could be "
            "the first block's shortcut. Put `shortcut` in that one's name, or save whole models"
        )
    return [layers.pop((found or alike)[0]), *layers]


def _after_max_pool(graph: str) -> list[str]:
    """The names of the layers that read a max-pool, in a Keras model's configuration."""
    with suppress(*UNREADABLE):
        layers = json.loads(graph)["config"]["layers"]
        pools = [f'"{each["name"]}"' for each in layers if each["class_name"] == "MaxPooling2D"]
        inputs = {each["name"]: json.dumps(each["inbound_nodes"]) for each in layers}
        return [name for name, text in inputs.items() if any(pool in text for pool in pools)]
    return []


def _by_kind(file: WeightFile) -> dict[str, list[Layer]]:
    kinds: dict[str, list[Layer]] = {kind: [] for kind in _KINDS.values()}
    for name, arrays in file.layers:
        if not arrays or arrays[0].ndim not in _KINDS:
            raise InputError(f"its layer {name} is no convolution, dense layer or batch norm")
        kinds[_KINDS[arrays[0].ndim]].append((name, arrays))
    return kinds


def _kernel(file: WeightFile, layer: Layer) -> Shape:
    """Its shape in the store's layout."""
    shape = layer[1][0].shape
    return (*shape[2:], shape[1], shape[0]) if file.from_torch else shape


def _suggestion(file: WeightFile, blueprint: Blueprint) -> str:
    """The stack that has the file's layers, in a sweep file's words."""
    kinds, named = _by_kind(file), blueprint.architecture
    conv = [(shape[-1], shape[0]) for shape in (_kernel(file, layer) for layer in kinds["conv"])]
    dense, norm = [_kernel(file, layer)[-1] for layer in kinds["dense"][:-1]], bool(kinds["norm"])
    if file.from_graph or not isinstance(named, Stack):
        return ""
    own = [(layer.filters, layer.size) for layer in named.conv], list(named.dense), named.batch_norm
    if (conv, dense, norm) == own:
        return (
            ". Check --image, each convolution's stride, padding and pool in --model, and that all "
            "models have the same channels and classes"
        )
    layers = ", ".join(f"{{filters: {filters}, size: {size}}}" for filters, size in conv)
    stack = f"{{conv: [{layers}], dense: {dense}{', batch_norm: true' * norm}}}"
    other = ". Where batch norms precede activations, give --fold-norms in place of batch_norm"
    return f". If it is a plain stack, name it with --model '{stack}'{other * norm}"
