"""Finds images that are one picture saved again, resized or lit differently.

Images are compared as small grey thumbnails. Random projection trees (Dasgupta and Freund, 2008)
put similar ones in one leaf, so the work grows as n log n.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from biaszoo.arrays import LUMA, Indices, Pixels

_SIDE = 16  # of a thumbnail, at most
_TREES, _LEAF = 6, 256
# A distance is one minus the thumbnails' correlation. Near-copies are within this share of their
# leaf's median distance, and so many times nearer than the next image. Under a fixed bound alone,
# images that are all alike, such as handwritten ones, would form one long chain.
_NEAR, _GAP = 0.05, 4
# The most for a blank image's thumbnail and for its pixels, in 255ths of the brightest value.
_BLANK_RANGE, _BLANK_DEVIATION = 8, 2
_VALUES_AT_ONCE = 2**20


def with_near_copies(persons: Indices, pixels: Pixels) -> Indices:
    """Numbers the images again, so that persons who share a near-copy are one."""
    thumbnails, rng = _thumbnails(pixels), np.random.default_rng(0)
    _, first, same = np.unique(_hashes(pixels, thumbnails), return_index=True, return_inverse=True)
    persons = _joined(persons, np.arange(len(pixels)), first[same])
    for _ in range(_TREES if len(first) > _LEAF else 1):
        pairs = [_pairs(thumbnails, leaf) for leaf in _leaves(thumbnails, np.sort(first), rng)]
        persons = _joined(persons, *np.concatenate(pairs, 1))
    return persons


def _hashes(pixels: Pixels, thumbnails: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Alike for images that differ in their last bits, which could fill a leaf.

    A blank image has no pattern to correlate, and goes by its colour.
    """
    brightest = int(pixels.max())
    bits, level = max(0, brightest.bit_length() - 6), brightest / 255
    hashes = np.fromiter((hash((one >> bits).tobytes()) for one in pixels), np.int64, len(pixels))
    for row in np.flatnonzero(np.ptp(thumbnails, 1) <= _BLANK_RANGE * level):
        if pixels[row].std((0, 1)).max() <= _BLANK_DEVIATION * level:
            hashes[row] = hash(pixels[row].mean((0, 1)).round().tobytes())
    return hashes


def _joined(persons: Indices, rows: Indices, others: Indices) -> Indices:
    ends = persons[rows], persons[others]
    links = coo_array((np.ones(len(rows), bool), ends), (len(persons), len(persons)))
    return np.asarray(connected_components(links, directed=False)[1][persons], np.intp)


def _thumbnails(pixels: Pixels) -> NDArray[np.uint8]:
    """[images, values]: the mean brightness of equal blocks."""
    count, height, width, channels = pixels.shape
    down, across = -(-height // _SIDE), -(-width // _SIDE)
    rows, columns = height // down, width // across
    if (down, across, channels) == (1, 1, 1):
        return pixels.reshape(count, -1)
    weights = np.tile(LUMA if channels == 3 else np.ones(1, np.float32), across) / (down * across)
    found, step = np.empty((count, rows * columns), np.uint8), 1 + _VALUES_AT_ONCE // pixels[0].size
    for start in range(0, count, step):
        some = pixels[start : start + step, : rows * down, : columns * across]
        bands = some.reshape(len(some), rows, down, -1).sum(2, np.float32)
        means = bands.reshape(-1, len(weights)) @ weights
        found[start : start + step] = means.round().reshape(len(some), -1)
    return found


def _unit(thumbnails: NDArray[np.uint8]) -> NDArray[np.float32]:
    """With no mean and a length of 1, so that products are correlations."""
    values = thumbnails.astype(np.float32)
    values -= values.mean(1, keepdims=True)
    values /= np.sqrt(np.einsum("ij,ij->i", values, values))[:, None] + 1e-3
    return values


def _leaves(
    thumbnails: NDArray[np.uint8], rows: Indices, rng: np.random.Generator
) -> Iterator[Indices]:
    """Halves the rows again and again, each time along another random direction."""
    depth = ((len(rows) - 1) // _LEAF).bit_length()
    directions = rng.standard_normal((thumbnails.shape[1], depth), np.float32)
    places = np.empty((len(thumbnails), depth), np.float16)
    step = _VALUES_AT_ONCE // thumbnails.shape[1]
    for start in range(0, len(thumbnails), step):
        places[start : start + step] = _unit(thumbnails[start : start + step]) @ directions
    leaves = [rows]
    for level in range(depth):
        ordered = (own[np.argsort(places[own, level], kind="stable")] for own in leaves)
        leaves = [half for own in ordered for half in np.array_split(own, 2)]
    return iter(leaves)


def _pairs(thumbnails: NDArray[np.uint8], leaf: Indices) -> Indices:
    """[2, pairs]: the near-copies within the leaf."""
    unit = _unit(thumbnails[leaf])
    distances = 1 - unit @ unit.T
    np.fill_diagonal(distances, 1)
    close = np.flatnonzero(distances.min(1) < _NEAR)
    ordered = np.sort(distances[close], 1)
    usual = np.minimum(ordered[:, [len(leaf) // 2]], 1)
    nearer, further = ordered[:, :-1], ordered[:, 1:]
    is_last = (nearer < _NEAR * usual) & (_GAP * nearer < further)
    reach = np.max(nearer, 1, where=is_last, initial=-1, keepdims=True)
    one, other = np.nonzero(distances[close] <= reach)
    return np.stack([leaf[close[one]], leaf[other]])
