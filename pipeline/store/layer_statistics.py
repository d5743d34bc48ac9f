"""What a shard says about each tensor, so that SQL need not read the weights."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_QUANTILES = {"min": 0, "q05": 0.05, "q25": 0.25, "median": 0.5, "q75": 0.75, "q95": 0.95, "max": 1}
_MEASURES = ("mean", "std", "l1", "l2", *_QUANTILES)
_VALUES_AT_ONCE = 2**16  # which stay in the cache from one measure to the next

_ENTRY = pa.struct(
    {"tensor": pa.string(), "size": pa.int64(), **dict.fromkeys(_MEASURES, pa.float64())}
)
LAYERS = pa.field("layers", pa.list_(_ENTRY))


def layer_statistics(tensors: Mapping[str, NDArray[np.float32]], models: int) -> pa.ListArray:
    """Per model, one entry a tensor. One that is not finite has null for every measure."""
    measures = np.empty((len(_MEASURES), models, len(tensors)))
    for place, tensor in enumerate(tensors.values()):
        rows = tensor.reshape(models, -1)
        at_once = max(1, _VALUES_AT_ONCE // rows.shape[1])
        for first in range(0, models, at_once):
            measures[:, first : first + at_once, place] = _measured(rows[first : first + at_once])
    measures = measures.reshape(len(_MEASURES), -1)
    unsound = ~np.isfinite(measures).all(0)
    entries = pa.StructArray.from_arrays(
        [
            pa.array(list(tensors) * models, pa.string()),
            pa.array([tensor[0].size for tensor in tensors.values()] * models, pa.int64()),
            *(pa.array(measure, mask=unsound) for measure in measures),
        ],
        fields=list(_ENTRY),
    )
    return pa.ListArray.from_arrays(np.arange(models + 1) * len(tensors), entries)


@np.errstate(invalid="ignore")
def _measured(rows: NDArray[np.float32]) -> NDArray[np.float64]:
    """[measures, models]. One vectorised sort is ten times as fast as `np.quantile`."""
    values = np.sort(rows).astype(np.float64)
    size = values.shape[1]
    places = np.array(list(_QUANTILES.values())) * (size - 1)
    below, above = (values[:, side(places).astype(int)] for side in (np.floor, np.ceil))
    quantiles = below + (above - below) * (places % 1)
    mean, l1 = values.mean(1), np.abs(values).sum(1)
    values -= mean[:, None]
    variance = np.einsum("ij,ij->i", values, values) / size
    return np.vstack([mean, variance**0.5, l1, (size * (variance + mean**2)) ** 0.5, quantiles.T])
