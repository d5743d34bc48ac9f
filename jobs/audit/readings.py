"""What a model computes for some images, and the checks that it can be measured."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.errors import InputError

Pixels = NDArray[np.uint8]  # RGB, [images, height, width, 3]
Values = NDArray[np.float32]


class Readings(NamedTuple):
    """Each is [images, ...]."""

    scores: Values
    embedding: Values | None
    means: list[Values]  # of each convolution's maps


def check_finite(values: Values, what: str) -> None:
    if not (sound := np.isfinite(values).reshape(len(values), -1).all(1)).all():
        raise InputError(
            f"{what} hold NaN or infinity for {np.count_nonzero(~sound):,} of {len(values):,} "
            "images, so nothing can be measured."
        )


def check_measurable(values: Values, what: str) -> None:
    check_finite(values, what)
    if (values == values[0]).all():
        raise InputError(
            f"{what} are constant, the same for every image, so they cannot tell groups apart. "
            "The units may be dead, or the input wrongly scaled."
        )
