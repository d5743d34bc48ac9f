"""The CPU time that a run should take, counted from its networks, images and detectors."""

from itertools import product
from typing import NamedTuple

from biaszoo.detectors.weights.blocks import BLOCKS
from biaszoo.jobs.sweep.checks import level_4_blocks, rival_families
from biaszoo.jobs.sweep.experiment import Experiment
from biaszoo.pipeline.data.dataset import HELD_OUT
from biaszoo.pipeline.store.plans import UNBIASED, Shard


class Core(NamedTuple):
    """Seconds of training, for each of the things that one image's forward pass has."""

    product: float
    value: float  # in its feature maps and their patches


CORES = {"one CPU core with bfloat16": Core(0.8e-11, 0.8e-10), "one without": Core(5e-11, 1.5e-10)}

# The rest are seconds on a core of either kind. A slow core can take over twice as long.
_START, _REPORT = 12, 8  # loading libraries and compiling; drawing
_UPDATE = 4e-9  # of one weight in one step
_FORWARD = 5e-11  # a multiply-add outside training
_COMPILING = {"levels 1-3": 10, "level 4": 8}  # the second for each block
_IMAGE = 3e-6  # a detector's statistics
_PAIR = 9e-9  # of images, in the search for neighbours
_FIT = 0.6  # saving and loading a level-4 network
_FIT_STEP = {"answers": 1e-3, "first_filters": 3e-3, "filters": 5e-3}
_FIT_BATCH, _PROBES = 32, 2048


def cpu_seconds(experiment: Experiment, missing: list[Shard], core: Core) -> dict[str, float]:
    """By stage, for a run that has the `missing` shards to train."""
    stages = {
        "starting and the report": _START + _REPORT,
        "training": _training(experiment, missing, core),
        "levels 1-3": sum(map(len, missing)) * _scoring(experiment),
        "level 4": _level_4(experiment),
    }
    stages["levels 1-3"] += _COMPILING["levels 1-3"] * bool(stages["levels 1-3"])
    return stages if missing else dict.fromkeys(stages, 0)


def _training(experiment: Experiment, missing: list[Shard], core: Core) -> float:
    cost, training = experiment.cost, experiment.sweep.training
    image = core.product * cost.products + core.value * (cost.map_values + cost.patch_values)
    image += _UPDATE * cost.parameters / training.batch_size
    images = sum(len(c) * c.family.images for shard in missing for c in shard.cohorts)
    tested = sum(map(len, missing)) * int((experiment.dataset.parts == HELD_OUT).sum())
    tested *= 1 + len(training.keep_epochs)
    return (training.epochs * images + tested / 3) * image  # a step is three forward passes


def _scoring(experiment: Experiment) -> float:
    """Of one model."""
    if not (detectors := [detector.name for detector in experiment.image_detectors]):
        return 0
    images = len(experiment.evaluation_rows)
    tests = len(detectors) + len(experiment.sweep.evaluation.studies.neighbours) / 2
    search = _PAIR * images**2 * ("space" in detectors)
    return images * (_FORWARD * experiment.cost.products + _IMAGE * tests) + search


def _level_4(experiment: Experiment) -> float:
    rivals, evaluation = rival_families(experiment), experiment.sweep.evaluation
    if not rivals or "weights" not in [detector.name for detector in experiment.detectors]:
        return 0
    fits = []  # the number of models that each learns from, and whether it flags
    for families in rivals.values():
        first = [c for c in experiment.cohorts if c.partition == "train" and c.family in families]
        biased = sum(len(cohort) for cohort in first if cohort.family.severity != UNBIASED)
        models = sum(map(len, first))
        fits += [(models, False)] * (1 + 2 * evaluation.controls) + [(biased, True)]
    sizes = [min(size * len(families), models) for size in evaluation.studies.learning_curve]
    fits += product(sizes, (False, True))
    seconds, epochs = 0.0, evaluation.detector_epochs
    for block in (BLOCKS[name] for name in level_4_blocks(experiment)):
        steps = (block.steps(n * epochs // _FIT_BATCH, flagging) for n, flagging in fits)
        seconds += _COMPILING["level 4"] + _FIT * len(fits) + _FIT_STEP[block.reads] * sum(steps)
        if block.reads == "answers":
            probed = sum(map(len, experiment.cohorts)) * (1 + evaluation.controls)
            seconds += probed * _PROBES * _FORWARD * experiment.cost.products
    return seconds
