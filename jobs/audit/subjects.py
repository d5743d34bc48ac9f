"""The model under audit, stored or from a file, behind one interface."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from biaszoo.arrays import Pixels, Values
from biaszoo.detectors.detector import Readout
from biaszoo.errors import InputError
from biaszoo.jobs.audit.indicators import check_finite
from biaszoo.jobs.audit.results import Setup
from biaszoo.pipeline.files import Location
from biaszoo.pipeline.models.blueprint import Blueprint
from biaszoo.pipeline.models.foreign.backbone_file import BackboneFile
from biaszoo.pipeline.models.foreign.graph import find_convolutions, find_embedding
from biaszoo.pipeline.models.foreign.model_file import ModelFile
from biaszoo.pipeline.models.foreign.outputs import probabilities
from biaszoo.pipeline.models.foreign.scaling import SCALINGS, grey
from biaszoo.pipeline.models.foreign.signature import stored_signature
from biaszoo.pipeline.models.head import Head
from biaszoo.pipeline.store.shards import Tensors
from biaszoo.pipeline.store.store import Store
from biaszoo.pipeline.store.zoo import zoo_of
from biaszoo.pipeline.tables.names import MOST_NAMES, Names, key, listed, name_list

_MODEL_ID = re.compile(r"m[0-9a-f]{16}")


@dataclass(frozen=True)
class FileOptions:
    """What a file does not say about itself, and a stored model does."""

    scaling: str | None = None
    size: int | tuple[int, int] | None = None
    channels: str | None = None
    output: str | None = None
    columns: str | None = None
    embedding: str | None = None
    layers: Names | None = None


class FileSubject:
    caution: str | None = None

    def __init__(self, path: Path, options: FileOptions) -> None:
        self.file = file = ModelFile(
            path,
            scaling=options.scaling,
            size=options.size,
            channels=options.channels,
            output=options.output,
            columns=options.columns,
        )
        self.size, self._scaling = file.size, f"{options.scaling} ({file.scaling.meaning})"
        usual = find_embedding(file.steps), find_convolutions(file.steps)
        self._embedding, self._layers = usual
        if options.embedding is not None:
            self._embedding = file.tap("--embedding", options.embedding)
        if options.layers is not None:
            self._layers = [file.tap("--layers", name) for name in name_list(options.layers)]
        self.reads_other_layers = (self._embedding, self._layers) != usual

    def scores(self, pixels: Pixels) -> Values:
        return self._probabilities(self.file.scores(pixels))

    def readout(self, pixels: Pixels) -> Readout:
        """Its logits are the logarithms of the probabilities."""
        embedding = [self._embedding] if self._embedding else []
        scores, *rest = self.file.read(pixels, [self.file.output, *self._layers, *embedding])
        logits = np.log(np.maximum(self._probabilities(scores), np.finfo(np.float32).tiny))
        return Readout(logits, rest.pop() if embedding else logits[:, :0], tuple(rest))

    def classes(self, stated: Names | None, labels: Sequence[str]) -> list[str]:
        own = self.file.classes
        return _in_known_order(class_order(stated or own, labels, self.file.class_count()), own)

    def setup(self, classes: list[str]) -> Setup:
        file = self.file
        return Setup(
            name=file.path.name,
            format="ONNX" if file.path.suffix.lower() == ".onnx" else "Keras",
            size=self.size,
            channels=file.channels,
            scaling=self._scaling,
            classes=classes,
            embedding=self._embedding.name if self._embedding else None,
            layers=[tap.name for tap in self._layers],
        )

    def _probabilities(self, scores: Values) -> Values:
        check_finite(scores, f"the outputs of {self.file.path}")
        return probabilities(scores)


def stored_reader(blueprint: Blueprint, pixels: NDArray[Any]) -> Callable[[Tensors], Readout]:
    """From a stack of models' weights to their readouts for these images."""
    from biaszoo.pipeline.training.reader import Reader  # loads Flax

    shown = grey(pixels) if (pixels.shape[3], blueprint.image[2]) == (3, 1) else pixels
    read = Reader(blueprint.architecture, len(blueprint.classes), shown)
    return lambda tensors: Readout(*read(tensors))


def _readout(blueprint: Blueprint, weights: Tensors, pixels: NDArray[Any], name: str) -> Readout:
    stacked = {column: tensor[None] for column, tensor in weights.items()}
    readout = stored_reader(blueprint, pixels)(stacked).take(0)
    check_finite(readout.logits, f"the outputs of {name}")
    return readout


class StoredSubject:
    def __init__(self, model_id: str, store: Store) -> None:
        zoo = zoo_of(store, store.sweeps())
        if model_id not in zoo.ids:
            raise InputError(
                f"{store.files} has no model {model_id}. To list some: "
                "biaszoo query 'select model_id, sweep, family from models limit 20'"
            )
        self.model = zoo.model(model_id)
        self.sweep = store.sweep(self.model.metadata["sweep"])
        self.signature = stored_signature(self.sweep.frozen())
        self.size = self.signature.size if self.signature else self.model.image_shape[:2]
        self.caution = self.model.blueprint.caution

    def head(self) -> Head:
        """A stored head's architecture, with its backbone's hash and the file's last known path."""
        head, settings = self.model.blueprint.architecture, self.sweep.settings()
        assert isinstance(head, Head)
        if not settings:
            raise InputError(f"the store has no settings for {self.sweep.name}. Run its file.")
        return head.with_backbone(file=Path(settings["model"]["backbone"]["file"]))

    def backbone(self) -> BackboneFile:
        return BackboneFile(self.head().backbone, self.size)

    def scores(self, pixels: Pixels) -> Values:
        return np.asarray(softmax(self.readout(pixels).logits, axis=1))

    def readout(self, pixels: NDArray[Any]) -> Readout:
        if self.signature:
            pixels = self.backbone().features(pixels)[:, None, None]
        return _readout(self.model.blueprint, self.model.weights, pixels, self.model.id)

    def classes(self, stated: Names | None, labels: Sequence[str]) -> list[str]:
        own = self.model.classes
        return _in_known_order(class_order(stated or own, labels, len(own)), own)

    def setup(self, classes: list[str]) -> Setup:
        blueprint = self.model.blueprint
        convolutions = (name for name in blueprint.shapes if name.startswith("conv"))
        return Setup(
            name=self.model.id,
            format=f"stored in the sweep {self.sweep.name}",
            size=self.size,
            channels="grey" if blueprint.image[2] == 1 else "rgb",
            scaling=f"unit ({SCALINGS['unit'].meaning})",
            classes=classes,
            embedding="the input of the last dense layer",
            layers=list(dict.fromkeys(name.partition("_")[0] for name in convolutions)),
        )


@dataclass(frozen=True)
class HeadSubject:
    """The head of a `whole` model, which is given the backbone's features for images."""

    whole: FileSubject | StoredSubject
    blueprint: Blueprint
    weights: Tensors

    size, caution = (1, 1), None

    def scores(self, features: NDArray[Any]) -> Values:
        return np.asarray(softmax(self.readout(features).logits, axis=1))

    def readout(self, features: NDArray[Any]) -> Readout:
        """A linear head has no embedding of its own: every such head would have the same."""
        readout = _readout(self.blueprint, self.weights, features, "the head")
        return readout if readout.activations else readout._replace(embedding=readout.logits[:, :0])

    def classes(self, stated: Names | None, labels: Sequence[str]) -> list[str]:
        return self.whole.classes(stated, labels)

    def setup(self, classes: list[str]) -> Setup:
        whole, head = self.whole.setup(classes), self.blueprint.architecture
        assert isinstance(head, Head)
        if isinstance(self.whole, StoredSubject):
            whole = replace(whole, scaling=head.backbone.scaling)
            whole = replace(whole, channels=head.backbone.channels or "as its backbone takes them")
        layers = [f"the head's hidden layer {number + 1}" for number in range(len(head.dense))]
        return replace(whole, embedding=layers[-1] if layers else None, layers=layers)


Subject = FileSubject | StoredSubject | HeadSubject


def open_subject(
    model: Location, options: FileOptions, store: Location | None
) -> FileSubject | StoredSubject:
    path = Path(model).expanduser()
    if not _MODEL_ID.fullmatch(str(model)):
        if not path.exists():
            raise InputError(f"the model {model} is neither a file nor a stored model's id.")
        return FileSubject(path, options)
    if given := [field.name for field in fields(options) if getattr(options, field.name)]:
        raise InputError(f"--{given[0]} is for a model's file; the store knows it for {model}.")
    return StoredSubject(str(model), Store(store))


def _in_known_order(stated: list[str], recorded: Sequence[str] | None) -> list[str]:
    """A model's classes may be renamed, but not reordered."""
    ours, its = list(map(key, stated)), list(map(key, recorded or ()))
    if recorded and ours != its and set(ours) == set(its) and not "".join(its).isdecimal():
        raise InputError(f"--classes: the model itself gives their order as {listed(recorded)}.")
    return stated


def class_order(stated: Names | None, labels: Sequence[str], outputs: int) -> list[str]:
    """The class of each output. Few files record it, and only numbers go without saying."""
    if outputs > MOST_NAMES:
        raise InputError(
            f"the model gives {outputs:,} values an image, and at most {MOST_NAMES:,} classes "
            "are read. Is it a classifier?"
        )
    if stated is None:
        numbers = list(map(str, range(outputs)))
        if others := [label for label in labels if key(label) not in numbers]:
            raise InputError(
                f"--classes: name the model's {outputs} outputs in their order, as in a,b,c. "
                f"These labels are not numbers from 0 to {outputs - 1}: {listed(others)}."
            )
        return numbers
    classes = name_list(stated)
    if len(classes) != outputs:
        raise InputError(f"--classes: {len(classes)} are named, and the model has {outputs}.")
    if "" in classes or max(Counter(map(key, classes)).values()) > 1:
        raise InputError(f"--classes: each needs a name of its own, unlike {listed(classes)}.")
    return classes
