"""The unit of work that scores a shard's models at levels 1 to 3."""

from functools import partial
from typing import Any

import pyarrow as pa

from detectors.finding import Finding
from jobs.evaluation.statistics import STATISTICS, StatisticFiles
from jobs.execution.bench import Bench
from jobs.execution.workers import Workers
from pipeline.models.tensors import nested
from pipeline.store.plans import Shard
from pipeline.store.shards import open_parquet, parquet_bytes, read_tensors
from pipeline.store.store import SweepFolder


def score_missing(
    workers: Workers,
    folder: SweepFolder,
    files: StatisticFiles,
    missing: list[tuple[Shard, list[str]]],
) -> None:
    units = (
        partial(score_shard, shard.name, folder.read_shard(shard.name), detectors)
        for shard, detectors in missing
    )
    for name, contents in workers.run(units, "levels 1-3", sum(len(shard) for shard, _ in missing)):
        for detector, content in contents.items():
            files.publish(detector, name, content)


def score_shard(
    name: str, content: bytes, detectors: list[str], bench: Bench
) -> tuple[str, dict[str, bytes]]:
    tensors, groups = read_tensors(content), bench.experiment.dataset.group_names
    rows: dict[str, list[dict[str, Any]]] = {detector: [] for detector in detectors}
    for place, model in enumerate(open_parquet(content).read(["model_id", "status"]).to_pylist()):
        if model["status"] == "ok":
            variables = nested({column: tensor[place] for column, tensor in tensors.items()})
            for detector, variants in bench.scorer.findings(variables, detectors).items():
                rows[detector] += [
                    _row(model["model_id"], *item, groups) for item in variants.items()
                ]
        bench.advance(1)
    return name, {d: parquet_bytes(pa.Table.from_pylist(rows[d], STATISTICS)) for d in detectors}


def _row(model_id: str, variant: str, finding: Finding, groups: tuple[str, ...]) -> dict[str, Any]:
    row = {
        "model_id": model_id,
        "variant": variant,
        "statistic": finding.statistic,
        "p_value": finding.p_value,
        "resampled": finding.resampled.astype("float32"),
    }
    if finding.pair:
        row |= {"group_a": groups[finding.pair[0]], "group_b": groups[finding.pair[1]]}
    if finding.curve:
        row |= {
            "curve": finding.curve.name,
            "points": finding.curve.points.astype("float32").ravel(),
        }
    return row
