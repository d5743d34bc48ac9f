"""A reference population, scored again on the audit's images to set its thresholds."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from detectors.arrays import Floats, Indices
from detectors.images import Images
from detectors.verdicts import Calibration, models_needed
from jobs.audit.comparison import Comparison
from jobs.audit.findings import Judgement
from jobs.audit.levels import Findings, all_levels
from jobs.audit.naming import places_among
from jobs.audit.sample import Sample
from jobs.audit.stored import StoredReader
from jobs.predictions.findings import Interval
from pipeline.errors import InputError
from pipeline.models.blueprint import Blueprint
from pipeline.models.stored_model import StoredModel
from pipeline.progress import progress
from pipeline.store.plans import UNBIASED
from pipeline.store.store import SweepFolder
from pipeline.store.zoo import Zoo

Row = dict[str, Any]  # of the table `models`

FALSE_POSITIVE_RATE = 0.05
FEWEST_MODELS = models_needed(FALSE_POSITIVE_RATE)
_THREADS = min(8, os.cpu_count() or 1)
_CAP = 4
_LEAST_SPREAD = 1e-3  # where unbiased models all agree, as when none makes a mistake


class Scored(NamedTuple):
    row: Row
    findings: Findings


def sets_thresholds(row: Row) -> bool:
    return (row["severity"], row["partition"]) == (UNBIASED, "train")


def chosen_models(zoo: Zoo, folder: SweepFolder, most: int, audited: str) -> list[Row]:
    """At most so many unbiased ones of each half, and as many biased ones of the second."""
    rows = zoo.metadata(["model_id", "family", "severity", "partition", "replicate", "status"])
    sound = [
        row for row in rows.to_pylist() if row["status"] == "ok" and row["model_id"] != audited
    ]
    sound.sort(key=lambda row: row["replicate"])  # so that the families take turns
    second = [row for row in sound if row["partition"] == "test"]
    even = {
        cohort.family.name
        for plan in folder.plans()
        for cohort in plan.cohorts
        if cohort.family.is_even
    }
    unbiased = [row for row in second if row["severity"] == UNBIASED]
    biased = [row for row in second if row["severity"] != UNBIASED and row["family"] not in even]
    return list(filter(sets_thresholds, sound))[:most] + unbiased[:most] + biased[:most]


def reference_images(blueprint: Blueprint, comparison: Comparison) -> Images:
    """The same images and resamples, with the labels numbered as the sweep's classes."""
    images = comparison.images
    used, places = np.unique(images.labels, return_inverse=True)
    names = [comparison.classes[label] for label in used]
    own = places_among(names, blueprint.classes)
    return replace(images, labels=own[places])


def score_models(zoo: Zoo, sample: Sample, comparison: Comparison, neighbours: int) -> list[Scored]:
    """Without the models that these images leave with constant or overflowing values."""
    blueprint = zoo.blueprint()
    images = reference_images(blueprint, comparison)
    reader = StoredReader(blueprint, sample.pixels_at(blueprint.image[:2], comparison.sampled))

    def score(model: StoredModel) -> Scored | None:
        try:
            return Scored(model.metadata, all_levels(reader(model.weights), images, neighbours))
        except InputError:
            return None

    def outcomes() -> Iterator[Scored | None]:
        models = iter(zoo)
        with ThreadPoolExecutor(_THREADS) as threads:
            while some := list(islice(models, 4 * _THREADS)):
                yield from threads.map(score, some)

    return list(filter(None, progress("reference", "models", outcomes(), len(zoo))))


def judged(findings: Findings, models: list[Scored]) -> tuple[list[Judgement], Judgement]:
    """Each test alone, and all of them as one."""
    tests = [(detector, variant) for detector, found in findings.items() for variant in found]
    rows = [model.row for model in models]
    # [tests, the models and then the audited one, the statistic and then its resamples]
    values = np.array(
        [
            [
                [found[detector][variant].statistic, *found[detector][variant].resampled]
                for found in (*(model.findings for model in models), findings)
            ]
            for detector, variant in tests
        ]
    )
    first = np.flatnonzero(list(map(sets_thresholds, rows)))
    alone = [_judgement(*test, own, rows) for test, own in zip(tests, values, strict=True)]
    return alone, _judgement("combined", "", mean_excess(values, first), rows)


def mean_excess(values: Floats, unbiased: Indices) -> Floats:
    """Each model's mean standard score over the tests, from [tests, models, draws].

    Flagging on any one of several tests would flag far more than 5% of unbiased models. Each of
    those is scored against the others, as a new model is, so that the threshold suits a new one.
    Scores are capped, or one odd unbiased model would lift the threshold beyond reach.
    """
    own, excess = values[:, unbiased, :1], np.empty(values.shape[1:])
    for model in range(len(excess)):
        others = own[:, unbiased != model]
        scores = (values[:, model] - others.mean(1)) / np.maximum(others.std(1), _LEAST_SPREAD)
        excess[model] = scores.clip(0, _CAP).mean(0)
    return excess


def _judgement(detector: str, variant: str, values: Floats, rows: list[Row]) -> Judgement:
    def of(chosen: list[bool]) -> tuple[Floats, Floats]:
        return values[:-1][chosen, 0], values[:-1][chosen, 1:]

    calibration = Calibration(*of(list(map(sets_thresholds, rows))), FALSE_POSITIVE_RATE)
    tested = [row["severity"] if row["partition"] == "test" else None for row in rows]
    rates = {
        severity: Interval.of(calibration.flag_rate(*of([own == severity for own in tested])))
        for severity in sorted(filter(None, set(tested)))
    }
    return Judgement(
        detector,
        variant,
        statistic=float(values[-1, 0]),
        threshold=Interval.of(calibration.threshold),
        flagged=bool(calibration.flags(values[-1, 0])),
        false_positive_rate=rates.pop(UNBIASED, None),
        recall=rates,
    )
