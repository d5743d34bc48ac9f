"""A sweep together with its images: the recipe, and the identity of each model."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jobs.sweep.families import wanted_cohorts
from jobs.sweep.spec import Sweep, SweepSource, load_sweep
from pipeline.data.dataset import Dataset
from pipeline.data.foreign import foreign_images
from pipeline.data.sources import load_dataset
from pipeline.models.architecture import Cost
from pipeline.store.plans import Cohort, Family
from pipeline.store.store import as_stored


def digest(value: Any) -> str:
    """64 bits of the hash of anything that JSON can hold, in hexadecimal."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def seed_of(model_id: str) -> int:
    return int(model_id.removeprefix("m"), 16)


class Model(NamedTuple):
    id: str  # starts with a letter, so that no spreadsheet takes it for a number
    family: Family
    partition: str
    replicate: int


@dataclass(frozen=True)
class Experiment:
    sweep: Sweep
    dataset: Dataset
    cohorts: tuple[Cohort, ...]
    grouped: Dataset  # the same images in their own groups, even if `dataset` pools them
    foreign_pixels: NDArray[np.uint8] | None = None  # for the out-of-domain study

    @classmethod
    def load(cls, source: SweepSource, overrides: Mapping[str, Any] | None = None) -> "Experiment":
        sweep = load_sweep(source, overrides)
        return cls.of(sweep, load_dataset(sweep.data))

    @classmethod
    def of(cls, sweep: Sweep, grouped: Dataset) -> "Experiment":
        dataset = grouped
        if sweep.population.pooled:
            dataset = replace(grouped, groups=np.zeros_like(grouped.groups), group_names=("all",))
        cohorts = tuple(wanted_cohorts(sweep, dataset))
        if sweep.mitigation:
            sweep.mitigation.check(grouped, sum(map(len, cohorts)))
        named = sweep.evaluation.studies.out_of_domain
        foreign = foreign_images(named, dataset.image_shape) if named else None
        return cls(sweep, dataset, cohorts, grouped, foreign)

    @property
    def classes(self) -> int:
        return len(self.dataset.class_names)

    @property
    def cost(self) -> Cost:
        return self.sweep.architecture.cost(self.dataset.image_shape, self.classes)

    @cached_property
    def recipe(self) -> dict[str, Any]:
        """All that a sweep's models have in common, as it is stored."""
        sweep, dataset = self.sweep, self.dataset
        recipe = {
            "seed": sweep.seed,
            "data": {
                "content": dataset.fingerprint,
                "image": dataset.image_shape,
                "classes": dataset.class_names,
                "groups": dataset.group_names,
            },
            "model": {"name": sweep.architecture_name, **asdict(sweep.architecture)},
            "training": asdict(sweep.training),
        }
        return as_stored(recipe)

    def models(self, cohorts: Iterable[Cohort]) -> Iterator[Model]:
        for cohort in cohorts:
            family, half = cohort.family, cohort.partition
            origin = digest([self.sweep.name, self.recipe, family.shares, family.images, half])
            for replicate in range(cohort.start, cohort.stop):
                yield Model(f"m{digest([origin, replicate])}", family, half, replicate)
