"""Labels images with a pretrained classifier, and lists them in a manifest that says so."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jobs.predictions.names import key
from jobs.predictions.outputs import Destination, destination
from jobs.reports.table_files import SUFFIXES, table_file
from pipeline.data.catalogue import Catalogue, LeftOut, files_under
from pipeline.data.image_cache import decode_all
from pipeline.data.manifest import read_manifest
from pipeline.data.sources import FACE_SETS, origin_column
from pipeline.errors import InputError
from pipeline.files import publish
from pipeline.models.model_file import ModelFile, probabilities


@dataclass(frozen=True)
class Labelling:
    manifest: Path
    origin: str
    counts: dict[str, int]  # images by class
    left_out: tuple[LeftOut, ...]


def label(
    images: str | os.PathLike[str],
    *,
    model: str | os.PathLike[str],
    classes: Sequence[str],
    scaling: str,
    to: Destination,
    source: str | None = None,
    column: str = "label",
    size: int | tuple[int, int] | None = None,
    channels: str | None = None,
    output: str | None = None,
) -> Labelling:
    """Writes a manifest of `images` with the `model`'s likeliest class for each in `column`.

    `images` is a manifest, or a folder: of any images, or in the layout of the face set `source`.
    `classes` names the model's outputs in order. The rest are the options of `biaszoo data label`.
    """
    images, model = Path(images).expanduser(), Path(model).expanduser()
    file, classes = destination(to, SUFFIXES, images), [str(name).strip() for name in classes]
    catalogue, column = _catalogue(images, source), column.strip()
    added = [column, f"{column}_confidence", origin_column(column)]
    if not column or {name.lower() for name in added} & {"path", *catalogue.columns}:
        raise InputError(f"--column: {column!r} is empty or taken already. Choose another name.")
    classifier = ModelFile(model, scaling=scaling, size=size, channels=channels, output=output)
    _check_classes(classes, classifier)

    decoded = decode_all(catalogue.folder, catalogue.files, classifier.size)
    outcomes = list(zip(catalogue.files, decoded.outcomes, strict=True))
    unreadable = [
        LeftOut(name, "unreadable", why) for name, why in outcomes if isinstance(why, str)
    ]
    kept = [place for place, (_, row) in enumerate(outcomes) if isinstance(row, int)]
    if not kept:
        example = f", such as {unreadable[0].file}: {unreadable[0].detail}" if unreadable else ""
        raise InputError(f"no image can be read from {images}{example}.")
    scores = _probabilities(classifier, decoded.pixels)[[int(outcomes[i][1]) for i in kept]]

    origin, answers = f"model-labelled by {model.name} (SHA-256 {_hash(model)})", scores.argmax(1)
    labels = np.array(classes)[answers], scores.max(1).round(4), [origin] * len(kept)
    table = pa.table({"path": _paths(catalogue, file.parent), **catalogue.columns}).take(kept)
    for name, values in zip(added, labels, strict=True):
        table = table.append_column(name, pa.array(values))
    publish(file, table_file(iter(table.to_batches()), file.suffix.lower()))
    counts = dict(zip(classes, np.bincount(answers, minlength=len(classes)).tolist(), strict=True))
    return Labelling(file, origin, counts, (*catalogue.left_out, *unreadable))


def _catalogue(images: Path, source: str | None) -> Catalogue:
    if not images.exists():
        raise InputError(f"{images} does not exist.")
    if source in FACE_SETS:
        if not images.is_dir():
            raise InputError(f"--source {source} reads a folder, and {images} is a file.")
        return FACE_SETS[source](images)
    if source is not None:
        raise InputError(f"--source: {source!r} is none of {', '.join(FACE_SETS)}.")
    return Catalogue(images, files_under(images), {}) if images.is_dir() else read_manifest(images)


def _check_classes(classes: list[str], classifier: ModelFile) -> None:
    """On one blank image, before any file is decoded."""
    outputs = max(2, classifier.scores(np.zeros((1, *classifier.size, 3), np.uint8)).shape[1])
    if len(set(map(key, filter(None, classes)))) != outputs or len(classes) != outputs:
        raise InputError(
            f"--classes: {classifier.path} has {outputs} classes. Give that many different names, "
            f"in the order of its outputs, not {','.join(classes)}."
        )


def _probabilities(classifier: ModelFile, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    scores = classifier.scores(pixels)
    if not np.isfinite(scores).all():
        raise InputError(f"{classifier.path} gives scores that are not numbers. Check --scaling.")
    return probabilities(scores)


def _paths(catalogue: Catalogue, folder: Path) -> list[str]:
    """From the manifest's folder. Each starts with a dot or slash, so that none is a formula."""
    start = os.path.relpath(catalogue.folder.resolve(), folder.resolve())
    start = start if start.startswith(".") else f"./{start}"
    return [os.path.join(start, file) for file in catalogue.files]


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]
