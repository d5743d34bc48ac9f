"""Level 1 to 3 statistics, kept by the weights, images and settings that gave them."""

from pathlib import Path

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

    def path(self, detector: str, shard: str) -> Path:
        images, settings = (
            self._experiment.dataset.fingerprint,
            settings_of(detector, self._experiment),
        )
        key = digest([METHOD, self.hashes[shard], images, settings])
        return self._folder.statistics_path(detector, shard, key)

    def missing(self, shard: str, detectors: list[str]) -> list[str]:
        return [detector for detector in detectors if not self.path(detector, shard).exists()]

    def read(self, detector: str) -> pa.Table:
        return pa.concat_tables(open_parquet(self.path(detector, s)).read() for s in self.hashes)
