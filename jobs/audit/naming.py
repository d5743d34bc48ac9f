"""Labels and groups as numbers, and which of a model's outputs each label stands for."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from detectors.arrays import Indices
from jobs.predictions.names import MISSING, MOST_NAMES, Vocabulary, in_order, key, listed
from pipeline.errors import InputError

Names = str | Sequence[object]  # a list, or text with commas


def name_list(names: Names) -> list[str]:
    return [str(name).strip() for name in (names.split(",") if isinstance(names, str) else names)]


def numbered(column: str, values: pa.Array) -> tuple[Indices, list[str]]:
    """Each value's place among the distinct ones, in their order."""
    vocabulary = Vocabulary(column)
    codes = vocabulary.encode(values)
    if (missing := codes == MISSING).any():
        raise InputError(f"{column}: entry {missing.argmax():,} is empty or NaN.")
    names = sorted(vocabulary.names(), key=in_order)
    return places_among(vocabulary.names(), names)[codes], names


def places_among(labels: Sequence[str], classes: Sequence[str], owner: str = "the") -> Indices:
    places = {key(name): place for place, name in enumerate(classes)}
    if strangers := [label for label in labels if key(label) not in places]:
        raise InputError(
            f"the label {listed(strangers)} is none of {owner} classes, {listed(classes)}."
        )
    return np.array([places[key(label)] for label in labels], np.intp)


def class_order(stated: Names | None, labels: Sequence[str], outputs: int) -> list[str]:
    """The class of each output. No file records it, so only numbers go without saying."""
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
                f"The label {listed(others)} is no number from 0 to {outputs - 1}."
            )
        return numbers
    classes = name_list(stated)
    if len(classes) != outputs:
        raise InputError(f"--classes: {len(classes)} are named, and the model has {outputs}.")
    if "" in classes or max(Counter(map(key, classes)).values()) > 1:
        raise InputError(f"--classes: each needs a name of its own, unlike {listed(classes)}.")
    return classes
