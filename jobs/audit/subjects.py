"""The model under audit, stored or from a file, behind one interface."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from scipy.special import softmax

from jobs.audit.findings import Setup
from jobs.audit.naming import Names, class_order, name_list
from jobs.audit.readings import Pixels, Readings, Values, check_finite
from pipeline.errors import InputError
from pipeline.files import Location
from pipeline.models.graph import find_convolutions, find_embedding
from pipeline.models.model_file import ModelFile, probabilities
from pipeline.models.scaling import SCALINGS
from pipeline.store.store import Store
from pipeline.store.zoo import zoo_of

_MODEL_ID = re.compile(r"m[0-9a-f]{16}")


@dataclass(frozen=True)
class FileOptions:
    """What a file does not say about itself, and a stored model does."""

    scaling: str | None = None
    size: int | tuple[int, int] | None = None
    channels: str | None = None
    output: str | None = None
    embedding: str | None = None
    layers: Names | None = None


class FileSubject:
    def __init__(self, path: Path, options: FileOptions) -> None:
        self.file = file = ModelFile(
            path,
            scaling=options.scaling,
            size=options.size,
            channels=options.channels,
            output=options.output,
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

    def readings(self, pixels: Pixels) -> Readings:
        embedding = [self._embedding] if self._embedding else []
        scores, *rest = self.file.read(pixels, [self.file.output, *self._layers, *embedding])
        return Readings(self._probabilities(scores), rest.pop() if embedding else None, rest)

    def classes(self, stated: Names | None, labels: Sequence[str]) -> list[str]:
        return class_order(stated, labels, self.file.class_count())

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
        self.size = self.model.image_shape[:2]

    def scores(self, pixels: Pixels) -> Values:
        return self.readings(pixels).scores

    def readings(self, pixels: Pixels) -> Readings:
        from jobs.audit.stored import StoredReader  # loads Flax

        readings = StoredReader(self.model.blueprint, pixels)(self.model.weights)
        check_finite(readings.scores, f"the outputs of {self.model.id}")
        return readings._replace(scores=softmax(readings.scores, axis=1))

    def classes(self, stated: Names | None, labels: Sequence[str]) -> list[str]:
        own = self.model.classes
        return class_order(stated or own, labels, len(own))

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


Subject = FileSubject | StoredSubject


def open_subject(model: Location, options: FileOptions, store: Location | None) -> Subject:
    path = Path(model).expanduser()
    if not _MODEL_ID.fullmatch(str(model)):
        if not path.exists():
            raise InputError(f"the model {model} is neither a file nor a stored model's id.")
        return FileSubject(path, options)
    if given := [field.name for field in fields(options) if getattr(options, field.name)]:
        raise InputError(f"--{given[0]} is for a model's file; the store knows it for {model}.")
    return StoredSubject(str(model), Store(store))
