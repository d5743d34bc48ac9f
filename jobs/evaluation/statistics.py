"""Level 1 to 3 statistics, kept by the weights, images and settings that gave them."""

from functools import cached_property

import pyarrow as pa

from jobs.sweep.experiment import Experiment, digest
from pipeline.store.plans import Shard
from pipeline.store.shards import open_parquet
from pipeline.store.store import SweepFolder

METHOD = 1  # raise when a detector's numbers change, so that stored ones are made again

STATISTICS = pa.schema(
    {
        "model_id": pa.string(),
        "variant": pa.string(),
        "statistic": pa.float64(),
        "p_value": pa.float64(),
        "group_a": pa.string(),
        "group_b": pa.string(),
        "resampled": pa.list_(pa.float32()),
        "curve": pa.string(),
        "points": pa.list_(pa.float32()),  # [groups, points], flattened
    }
)


def settings_of(detector: str, experiment: Experiment) -> str:
    return f"neighbours={experiment.sweep.evaluation.neighbours}" if detector == "space" else ""


class StatisticFiles:
    """One file per shard and detector."""

    def __init__(self, experiment: Experiment, folder: SweepFolder, shards: list[Shard]) -> None:
        self._experiment, self._folder = experiment, folder
        self.hashes = {shard.name: folder.shard_hash(shard.name) for shard in shards}

    @cached_property
    def _stored(self) -> dict[str, int]:
        return self._folder.files.sizes("statistics", recursive=True)

    def _name(self, detector: str, shard: str) -> str:
        images, settings = (
            self._experiment.dataset.fingerprint,
            settings_of(detector, self._experiment),
        )
        key = digest([METHOD, self.hashes[shard], images, settings])
        return f"{detector}/{shard}-{key}.parquet"

    def missing(self, shard: str, detectors: list[str]) -> list[str]:
        return [d for d in detectors if self._name(d, shard) not in self._stored]

    def publish(self, detector: str, shard: str, content: bytes) -> None:
        self._folder.files.publish(f"statistics/{self._name(detector, shard)}", content)

    def read(self, detector: str) -> pa.Table:
        names = (f"statistics/{self._name(detector, shard)}" for shard in self.hashes)
        return pa.concat_tables(open_parquet(self._folder.files.read(n)).read() for n in names)
