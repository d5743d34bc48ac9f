"""Models part of the way through training, kept by id so that any batch width can take them up."""

import hashlib
import tempfile
import threading
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from pipeline.store.folders import packed, unpack

FINISHED = -1  # as a step
_HASH_BYTES = 32
_ONE_AT_A_TIME = threading.Lock()  # Orbax numbers its operations across the whole process


class _Place(NamedTuple):
    step: int
    arrays: Any  # of a whole batch, on the host
    row: int


class Progress:
    """Where each model that has started is. Its arrays are a tree, the same for the same step."""

    def __init__(self) -> None:
        self._places: dict[str, _Place] = {}

    def record(self, ids: Iterable[str], step: int, arrays: Any) -> None:
        """The models are along the first axis of `arrays`, which may have spare rows after them."""
        self._places |= {model: _Place(step, arrays, row) for row, model in enumerate(ids)}

    def step(self, model: str) -> int:
        return self._places[model].step if model in self._places else 0

    def arrays(self, ids: Iterable[str]) -> Any:
        """Of models at the same step, in this order."""
        return jax.tree.map(lambda *parts: np.concatenate(parts), *self._slices(ids))

    def _slices(self, ids: Iterable[str]) -> Iterator[Any]:
        places = enumerate(map(self._places.__getitem__, ids))
        for _, run in groupby(places, lambda pair: (id(pair[1].arrays), pair[1].row - pair[0])):
            first, *others = (place for _, place in run)
            rows = slice(first.row, first.row + 1 + len(others))
            yield jax.tree.map(itemgetter(rows), first.arrays)

    def checkpoint(self, ids: Iterable[str]) -> bytes:
        """An Orbax checkpoint of those that have started, as a tar archive and its SHA-256."""
        tree = {}
        for step, alike in groupby(sorted(filter(self.step, ids), key=self.step), self.step):
            models = list(alike)
            names = np.frombuffer(" ".join(models).encode(), np.uint8)
            tree[str(step)] = {"model_ids": names, "arrays": self.arrays(models)}
        with _ONE_AT_A_TIME, tempfile.TemporaryDirectory(prefix="biaszoo-checkpoint") as folder:
            _orbax().save(Path(folder, "batch"), tree)
            content = packed(Path(folder, "batch"))
        return content + hashlib.sha256(content).digest()

    def restore(self, checkpoint: bytes) -> None:
        """Skips one that cannot be read: its models start again."""
        content, expected = checkpoint[:-_HASH_BYTES], checkpoint[-_HASH_BYTES:]
        if hashlib.sha256(content).digest() != expected:
            return
        with _ONE_AT_A_TIME, tempfile.TemporaryDirectory(prefix="biaszoo-checkpoint") as folder:
            unpack(content, Path(folder))
            try:
                tree = _orbax().restore(Path(folder))
            except (ValueError, KeyError, FileNotFoundError):  # written by another Orbax
                return
        for step, saved in tree.items():
            self.record(saved["model_ids"].tobytes().decode().split(), int(step), saved["arrays"])


def _orbax() -> Any:
    import orbax.checkpoint  # takes seconds, and most units finish before a checkpoint is due

    return orbax.checkpoint.PyTreeCheckpointer()
