"""Mini-batches of models, streamed through a buffer of a fixed size."""

import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biaszoo.pipeline.models.blueprint import model_bytes
from biaszoo.pipeline.models.layers import Shape
from biaszoo.pipeline.store.row_index import RowGroupSlice, read_ahead
from biaszoo.pipeline.store.store import Store

Batch = dict[str, Any]  # arrays of tensors and of metadata, each [models, ...]
Arrays = list[NDArray[Any]]  # some models' positions in the zoo, then their tensors


def in_jax(arrays: Batch) -> Batch:
    """Text stays in NumPy."""
    import jax.numpy as jnp

    return {name: a if a.dtype.kind in "OU" else jnp.asarray(a) for name, a in arrays.items()}


@dataclass
class Batches:
    """Each pass gives every model once, and in a new order if it shuffles."""

    store: str  # each process makes its own connection
    slices: list[RowGroupSlice] = field(repr=False)
    shapes: dict[str, Shape]
    columns: dict[str, NDArray[Any]] = field(repr=False)
    size: int
    seed: int | None  # None keeps the slices' order
    buffer_bytes: int
    as_jax: bool
    passes: int = 0

    def __len__(self) -> int:
        return math.ceil(sum(len(part.rows) for part in self.slices) / self.size)

    def __iter__(self) -> Iterator[Batch]:
        batches = self.next_pass()
        return map(in_jax, batches) if self.as_jax else batches

    def torch(self) -> Any:
        """For `DataLoader(..., batch_size=None)`, with any number of workers."""
        from biaszoo.pipeline.store.torch_batches import TorchBatches

        return TorchBatches(len(self), self.next_pass)

    def next_pass(self, worker: int = 0, workers: int = 1, salt: int = 0) -> Iterator[Batch]:
        """One worker's share. Together they give as many batches as one reader would."""
        self.passes += 1
        slices, rng = self.slices, None
        if self.seed is not None:
            rng = np.random.default_rng([self.seed, self.passes, salt])
            slices = [slices[index] for index in rng.permutation(len(slices))]
            rng = rng.spawn(workers)[worker]
        start, stop = (self.size * (len(self) * n // workers) for n in (worker, worker + 1))
        return self._stream(list(_between(slices, start, stop)), rng, self.buffer_bytes // workers)

    def _stream(
        self, slices: list[RowGroupSlice], rng: np.random.Generator | None, buffer_bytes: int
    ) -> Iterator[Batch]:
        if not slices:
            return
        store, counts = Store(self.store), [len(part.rows) for part in slices]
        buffer: _Queue | _Pool = _Queue()
        reserve = self.size
        if rng:
            reserve = max(reserve, buffer_bytes // max(1, model_bytes(self.shapes)))
            buffer = _Pool(self.shapes, min(reserve + max(counts), sum(counts)), rng)

        def batch() -> Batch:
            positions, *tensors = buffer.take(min(self.size, len(buffer)))
            columns = {name: column[positions] for name, column in self.columns.items()}
            return columns | dict(zip(self.shapes, tensors, strict=True))

        read = read_ahead(lambda part: part.tensors(store, self.shapes), slices)
        for tensors, part in zip(read, slices, strict=True):
            buffer.put([part.positions, *tensors.values()])
            while len(buffer) >= reserve:
                yield batch()
        while len(buffer):
            yield batch()


def _between(slices: Sequence[RowGroupSlice], start: int, stop: int) -> Iterator[RowGroupSlice]:
    """The rows from `start` up to `stop` of the slices laid end to end."""
    firsts = itertools.accumulate((len(part.rows) for part in slices), initial=0)
    for part, first in zip(slices, firsts, strict=False):
        own = slice(max(0, start - first), max(0, stop - first))
        if len(part.rows[own]):
            yield part._replace(rows=part.rows[own], positions=part.positions[own])


class _Queue:
    """Models that leave in the order that they came."""

    def __init__(self) -> None:
        self._parts: deque[Arrays] = deque()

    def __len__(self) -> int:
        return sum(len(part[0]) for part in self._parts)

    def put(self, arrays: Arrays) -> None:
        self._parts.append(arrays)

    def take(self, count: int) -> Arrays:
        taken = []
        while count:
            part = self._parts.popleft()
            if len(part[0]) > count:
                self._parts.appendleft([array[count:] for array in part])
            taken.append([array[:count] for array in part])
            count -= len(taken[-1][0])
        return list(map(np.concatenate, zip(*taken, strict=True)))


class _Pool:
    """Slots for models, which leave at random."""

    def __init__(self, shapes: dict[str, Shape], slots: int, rng: np.random.Generator) -> None:
        tensors = [np.empty((slots, *shape), np.float32) for shape in shapes.values()]
        self._arrays: Arrays = [np.empty(slots, np.intp), *tensors]
        self._slots = np.arange(slots)  # the full ones first
        self._full = 0
        self._rng = rng

    def __len__(self) -> int:
        return self._full

    def put(self, arrays: Arrays) -> None:
        slots = self._slots[self._full : self._full + len(arrays[0])]
        self._full += len(slots)
        for own, array in zip(self._arrays, arrays, strict=True):
            own[slots] = array

    def take(self, count: int) -> Arrays:
        chosen = self._rng.choice(self._full, count, replace=False)
        self._full -= count
        # The last full slots move into the gaps, so a draw costs the same in any size of pool.
        last = np.arange(self._full, self._full + count)
        slots = self._slots[chosen]
        self._slots[chosen[chosen < self._full]] = self._slots[np.setdiff1d(last, chosen)]
        self._slots[last] = slots
        return [array[slots] for array in self._arrays]
