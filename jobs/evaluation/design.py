"""What a sweep's detectors compare, checked before anything is trained."""

import numpy as np
from numpy.typing import NDArray

from detectors.images import equal_mix_rows
from jobs.sweep.experiment import Experiment
from pipeline.data.dataset import HELD_OUT, Dataset
from pipeline.errors import InputError
from pipeline.store.plans import UNBIASED, Family

IMAGE_DETECTORS = ("output", "space", "activation")


def chosen_detectors(experiment: Experiment) -> list[str]:
    """In the order of their levels. Data with one group leaves them nothing to compare."""
    if len(experiment.dataset.group_names) < 2:
        return []
    return [name for name in (*IMAGE_DETECTORS, "weights") if name in experiment.sweep.detectors]


def image_detectors(experiment: Experiment) -> list[str]:
    return [name for name in chosen_detectors(experiment) if name in IMAGE_DETECTORS]


def evaluation_rows(dataset: Dataset) -> NDArray[np.intp]:
    rows = np.flatnonzero(dataset.parts == HELD_OUT)
    return rows[equal_mix_rows(dataset.labels[rows], dataset.groups[rows])]


def rival_families(experiment: Experiment) -> dict[str, list[Family]]:
    """Per severity, the families that level 4 tells apart: its own, and the unbiased."""
    distinct = list({cohort.family.name: cohort.family for cohort in experiment.cohorts}.values())
    severities = dict.fromkeys(f.severity for f in distinct if f.severity != UNBIASED)
    found = {name: [f for f in distinct if f.severity in (name, UNBIASED)] for name in severities}
    return {name: rivals for name, rivals in found.items() if len(rivals) > 1}


def check_detectors(experiment: Experiment) -> None:
    detectors, dataset = chosen_detectors(experiment), experiment.dataset
    if image_detectors(experiment):
        rows, evaluation = evaluation_rows(dataset), experiment.sweep.evaluation
        neighbours = evaluation.most_neighbours
        if len(np.unique(dataset.groups[rows])) < len(dataset.group_names):
            raise InputError(
                "detectors: no class has held-out images in every group, so the groups cannot be "
                "compared. Add images, or set detectors: [weights]."
            )
        if "space" in detectors and neighbours >= len(rows):
            key = "neighbours" if neighbours == evaluation.neighbours else "studies.neighbours"
            raise InputError(
                f"evaluation.{key}: {neighbours:,} is too many for {len(rows):,} held-out "
                f"images; at most {len(rows) - 1:,} would work."
            )
    if "weights" in detectors:
        for rivals in rival_families(experiment).values():
            if experiment.sweep.training.patience:
                raise InputError(
                    "detectors: with training.patience, weights would learn how long each family "
                    "trained instead of the bias. Leave one of them out."
                )
            if len({family.images for family in rivals}) > 1:
                sizes = ", ".join(f"{family.name} {family.images:,}" for family in rivals)
                raise InputError(
                    "detectors: weights would learn the number of images instead of the bias "
                    f"({sizes}). Give these families the same images, or leave weights out."
                )
