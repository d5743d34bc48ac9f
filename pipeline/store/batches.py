"""Mini-batches of models, streamed through a buffer of a fixed size."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.store.places import Piece, read_ahead
from pipeline.store.store import Store

Batch = dict[str, Any]  # arrays of tensors and of metadata, each [models, ...]


def in_jax(arrays: Batch) -> Batch:
    """Text stays in NumPy."""
    import jax.numpy as jnp

    return {name: a if a.dtype.kind in "OU" else jnp.asarray(a) for name, a in arrays.items()}


@dataclass
class Batches:
    """Each pass gives every model once, and in a new order if it shuffles."""

    store: str  # each process makes its own connection
    pieces: list[Piece] = field(repr=False)
    shapes: dict[str, tuple[int, ...]]
    columns: dict[str, NDArray[Any]] = field(repr=False)
    size: int
    seed: int | None  # None keeps the stored order
    buffer_bytes: int
    as_jax: bool
    passes: int = 0

    def __len__(self) -> int:
        return math.ceil(sum(len(piece.rows) for piece in self.pieces) / self.size)

    def __iter__(self) -> Iterator[Batch]:
        batches = self.next_pass()
        return map(in_jax, batches) if self.as_jax else batches

    def torch(self) -> Any:
        """For `DataLoader(..., batch_size=None)`, with any number of workers."""
        from pipeline.store.torch_batches import TorchBatches

        return TorchBatches(self)

    def next_pass(self, worker: int = 0, workers: int = 1, salt: int = 0) -> Iterator[Batch]:
        """One worker's share. Together they give as many batches as one reader would."""
        self.passes += 1
        pieces, rng = self.pieces, None
        if self.seed is not None:
            rng = np.random.default_rng([self.seed, self.passes, salt])
            pieces = [pieces[index] for index in rng.permutation(len(pieces))]
            rng = rng.spawn(workers)[worker]
        start, stop = (self.size * (len(self) * n // workers) for n in (worker, worker + 1))
        return self._stream(list(_between(pieces, start, stop)), rng, self.buffer_bytes // workers)

    def _stream(
        self, pieces: list[Piece], rng: np.random.Generator | None, buffer_bytes: int
    ) -> Iterator[Batch]:
        if not pieces:
            return
        store, counts = Store(self.store), [len(piece.rows) for piece in pieces]
        model_bytes = 4 * sum(map(math.prod, self.shapes.values()))
        reserve = max(self.size, buffer_bytes // max(1, model_bytes) if rng else 0)
        buffer = _Buffer(self.shapes, min(reserve + max(counts), sum(counts)), rng)

        def batch() -> Batch:
            positions, tensors = buffer.take(self.size)
            return {name: column[positions] for name, column in self.columns.items()} | tensors

        read = read_ahead(lambda piece: piece.tensors(store, self.shapes), pieces)
        for tensors, piece in zip(read, pieces, strict=True):
            buffer.put(piece.positions, tensors)
            while len(buffer) >= reserve:
                yield batch()
        while len(buffer):
            yield batch()


def _between(pieces: Sequence[Piece], start: int, stop: int) -> Iterator[Piece]:
    """The rows from `start` up to `stop` of the pieces laid end to end."""
    firsts = itertools.accumulate((len(piece.rows) for piece in pieces), initial=0)
    for piece, first in zip(pieces, firsts, strict=False):
        own = slice(max(0, start - first), max(0, stop - first))
        if len(piece.rows[own]):
            yield piece._replace(rows=piece.rows[own], positions=piece.positions[own])


class _Buffer:
    """Slots for models, which leave at random, or in the order that they came."""

    def __init__(
        self, shapes: dict[str, tuple[int, ...]], slots: int, rng: np.random.Generator | None
    ) -> None:
        self._tensors = {name: np.empty((slots, *s), np.float32) for name, s in shapes.items()}
        self._positions = np.empty(slots, np.intp)
        self._slots = np.arange(slots)  # the full ones first
        self._full = 0
        self._rng = rng

    def __len__(self) -> int:
        return self._full

    def put(self, positions: NDArray[np.intp], tensors: Batch) -> None:
        slots = self._slots[self._full : self._full + len(positions)]
        self._full += len(slots)
        self._positions[slots] = positions
        for name, tensor in tensors.items():
            self._tensors[name][slots] = tensor

    def take(self, most: int) -> tuple[NDArray[np.intp], Batch]:
        count, full = min(most, self._full), self._slots[: self._full]
        chosen = self._rng.choice(len(full), count, False) if self._rng else np.arange(count)
        slots = full[chosen]
        full[:] = np.concatenate([np.delete(full, chosen), slots])
        self._full -= count
        return self._positions[slots], {name: t[slots] for name, t in self._tensors.items()}
