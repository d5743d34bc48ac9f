"""Skewed samples: groups in given shares, each with the same mix of classes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]


def apportion(total: int, weights: NDArray[np.floating] | Counts) -> Counts:
    """Whole numbers in proportion to `weights` that sum to `total`, by largest remainder."""
    exact = total * weights / (weights.sum() or 1)
    whole = np.floor(exact + 1e-9).astype(np.int64)
    whole[np.argsort(whole - exact, kind="stable")[: total - whole.sum()]] += 1
    return whole


def quotas(available: Counts, shares: Sequence[float], images: int) -> Counts:
    """How many images a model takes from each group and class, [groups, classes].

    The class mix is the one that every group can supply. Class totals do not depend on the
    shares, so that they cannot give a family away.
    """
    left = apportion(images, available.min(0))
    totals = apportion(images, np.asarray(shares, float))
    result = np.zeros_like(available)
    for group in np.argsort(totals, kind="stable"):
        result[group] = apportion(totals[group], left)
        left -= result[group]
    return result


def can_supply(available: Counts, shares: Sequence[float], images: int) -> bool:
    if images > available.sum() or not available.min(0).any():
        return False
    return bool((quotas(available, shares, images) <= available).all())


def most_images(available: Counts, shares: Sequence[float]) -> int:
    """About the largest sample with these shares; one that `can_supply` accepts."""
    mix = available.min(0)
    if not mix.any():
        return 0
    per_group = (available[:, mix > 0] / mix[mix > 0]).min(1) * mix.sum()
    images = int(min(room / share for room, share in zip(per_group, shares, strict=True) if share))
    while not can_supply(available, shares, images):
        images -= 1
    return images


def minibatches(
    seed: int, cells: list[NDArray[np.intp]], quota: Counts, steps: int, batch_size: int
) -> NDArray[np.int32]:
    """One model's images in its own order, [steps, batch_size], shuffled anew each epoch."""
    rng = np.random.default_rng(seed)
    picks = [rng.choice(rows, n, replace=False) for rows, n in zip(cells, quota.flat, strict=True)]
    sample = np.concatenate(picks)
    epochs = np.tile(sample, (-(-steps * batch_size // len(sample)), 1))
    order = rng.permuted(epochs, axis=1, out=epochs).ravel()[: steps * batch_size]
    return order.astype(np.int32).reshape(steps, batch_size)
