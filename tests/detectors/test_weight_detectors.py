import jax
import numpy as np
import pytest

from biaszoo.detectors.weights.blocks import BLOCKS, DetectorSpec
from biaszoo.detectors.weights.controls import shuffled
from biaszoo.detectors.weights.inputs import Filters
from biaszoo.detectors.weights.learner import Learner


def planted(count, seed):
    """In class k, one filter is larger in channel k."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 3
    first = rng.normal(size=(count, 2, 2, 3, 4))
    first[np.arange(count), :, :, labels, rng.integers(4, size=count)] += (
        3 + 2 * labels[:, None, None]
    )
    others = rng.normal(size=(count, 1, 1, 4, 2)), rng.normal(size=(count, 4))
    first, second, bias = (array.astype(np.float16) for array in (first, *others))
    return Filters([first, second], bias), labels


def fitted(block, filters, labels):
    learner = Learner.start(DetectorSpec(block, 3, 8), filters, len(labels), epochs=1, seed=0)
    return learner.partial_fit(filters, labels).detector


def accuracy(detector):
    filters, labels = planted(300, seed=1)
    return np.mean(detector.logits(filters).argmax(1) == labels)


@pytest.mark.parametrize("block", [name for name in BLOCKS if BLOCKS[name].reads != "answers"])
def test_every_block_learns_a_planted_filter(block):
    assert accuracy(fitted(block, *planted(600, seed=0))) > 0.85


def test_shuffled_labels_teach_nothing():
    filters, labels = planted(600, seed=0)
    assert accuracy(fitted("symmetric", filters, shuffled(labels, 0))) < 0.45


def test_the_order_of_filters_means_nothing_to_the_symmetric_detector():
    filters, labels = planted(600, seed=0)
    detector, order = fitted("symmetric", filters, shuffled(labels, 0)), [2, 0, 3, 1]
    first, second = filters.layers
    moved = Filters([first[..., order], second[..., order, ::-1]], filters.bias[:, order])
    expected = detector.logits(filters)
    assert expected.std(0).min() > 1e-3
    assert detector.logits(moved) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("block", ["symmetric", "dxd+max"])
def test_a_large_population_trains_the_naming_network_longer_but_not_the_flagging_one(block):
    def steps(models, squared):
        sample, _ = planted(6, seed=0)
        return len(Learner.start(DetectorSpec(block, 3, 8), sample, models, 40, 0, squared).rates)

    assert steps(300, True) == steps(300, False)
    assert steps(3000, True) == steps(15_000, True) < steps(3000, False) < steps(15_000, False)


def test_parts_share_the_steps():
    filters, labels = planted(600, seed=0)
    learner, left = Learner.start(DetectorSpec("symmetric", 3, 8), filters, 600, 32, 0), []
    for parts_left, rows in zip((3, 2, 1), np.split(np.arange(600), 3), strict=True):
        part = jax.tree.map(lambda array, rows=rows: array[rows], filters)
        learner = learner.partial_fit(part, labels[rows], parts_left)
        left.append(len(learner.rates))
    assert left == [400, 200, 0]
    assert accuracy(learner.detector) > 0.85
