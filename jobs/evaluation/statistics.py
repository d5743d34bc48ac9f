"""Level 1 to 3 statistics, kept by the weights, images and settings that gave them."""

import hashlib
from dataclasses import asdict
from functools import cached_property
from typing import Any

import pyarrow as pa

from jobs.evaluation.design import image_detectors
from jobs.sweep.experiment import Experiment, digest
from pipeline.store.plans import Shard
from pipeline.store.shards import open_parquet
from pipeline.store.store import SweepFolder

METHOD = 1  # raise when a detector's numbers change, so that stored ones are made again

STATISTICS = pa.schema(
    {
        **dict.fromkeys(("model_id", "detector", "variant", "settings", "study"), pa.string()),
        "statistic": pa.float64(),
        "p_value": pa.float64(),
        "group_a": pa.string(),
        "group_b": pa.string(),
        "resampled": pa.list_(pa.float32()),
        "curve": pa.string(),
        "points": pa.list_(pa.float32()),  # [groups, points], flattened
    }
)


def reading_kinds(experiment: Experiment) -> dict[str, Any]:
    """The detectors and studies that read images, each with the settings that it depends on."""
    evaluation, studies = experiment.sweep.evaluation, experiment.sweep.evaluation.studies
    detectors = image_detectors(experiment)
    kinds: dict[str, Any] = {n: evaluation.neighbours if n == "space" else None for n in detectors}
    if studies.neighbours and "space" in detectors:
        kinds["neighbours"] = sorted(set(studies.neighbours))
    if studies.sample_size and (sampled := [name for name in detectors if name != "output"]):
        kinds["sample_size"] = [asdict(studies.sample_size), evaluation.neighbours, sampled]
    if experiment.foreign_pixels is not None and "activation" in detectors:
        kinds["out_of_domain"] = hashlib.sha256(experiment.foreign_pixels.data).hexdigest()
    return kinds


class StatisticFiles:
    """One file per shard and kind of reading."""

    def __init__(self, experiment: Experiment, folder: SweepFolder, shards: list[Shard]) -> None:
        self._images, self._folder = experiment.dataset.fingerprint, folder
        self._hashes = {shard.name: folder.shard_hash(shard.name) for shard in shards}
        self.kinds = reading_kinds(experiment)

    @cached_property
    def _stored(self) -> dict[str, int]:
        return self._folder.files.sizes("statistics", recursive=True)

    def _name(self, kind: str, shard: str) -> str:
        key = digest([METHOD, self._hashes[shard], self._images, self.kinds[kind]])
        return f"{kind}/{shard}-{key}.parquet"

    def missing(self, shard: str) -> list[str]:
        return [kind for kind in self.kinds if self._name(kind, shard) not in self._stored]

    def publish(self, kind: str, shard: str, content: bytes) -> None:
        self._folder.files.publish(f"statistics/{self._name(kind, shard)}", content)

    def read(self, kind: str) -> pa.Table:
        names = (f"statistics/{self._name(kind, shard)}" for shard in self._hashes)
        return pa.concat_tables(open_parquet(self._folder.files.read(n)).read() for n in names)
