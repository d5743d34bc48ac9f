"""The unit of work that scores a shard's models at levels 1 to 3."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from detectors.finding import Finding
from detectors.space import VARIANTS
from jobs.evaluation.design import chosen_detectors
from jobs.evaluation.sample_size import on_samples
from jobs.evaluation.scorer import Reading
from jobs.evaluation.statistics import STATISTICS, StatisticFiles
from jobs.evaluation.tables import Source
from jobs.execution.bench import Bench
from jobs.execution.workers import Workers
from jobs.sweep.experiment import Experiment
from pipeline.models.tensors import nested
from pipeline.store.plans import Shard
from pipeline.store.shards import open_parquet, parquet_bytes, read_tensors
from pipeline.store.store import SweepFolder

Row = dict[str, Any]
Found = Iterator[tuple[Source, Finding]]


def score_missing(
    workers: Workers,
    folder: SweepFolder,
    files: StatisticFiles,
    missing: list[tuple[Shard, list[str]]],
) -> None:
    units = (
        partial(score_shard, shard.name, folder.read_shard(shard.name), kinds)
        for shard, kinds in missing
    )
    for name, contents in workers.run(units, "levels 1-3", sum(len(shard) for shard, _ in missing)):
        for kind, content in contents.items():
            files.publish(kind, name, content)


def score_shard(
    name: str, content: bytes, kinds: list[str], bench: Bench
) -> tuple[str, dict[str, bytes]]:
    tensors, experiment = read_tensors(content), bench.experiment
    models = open_parquet(content).read(["model_id", "status", "partition", "replicate"])
    rows: dict[str, list[Row]] = {kind: [] for kind in kinds}
    for place, model in enumerate(models.to_pylist()):
        if model["status"] == "ok":
            reading = bench.scorer.read(nested({n: tensor[place] for n, tensor in tensors.items()}))
            for kind in kinds:
                rows[kind] += [
                    {"model_id": model["model_id"], **vars(source), **_row(finding, experiment)}
                    for source, finding in _findings(kind, reading, model, experiment)
                ]
        bench.advance(1)
    return name, {k: parquet_bytes(pa.Table.from_pylist(rows[k], STATISTICS)) for k in kinds}


def _findings(kind: str, reading: Reading, model: Row, experiment: Experiment) -> Found:
    evaluation = experiment.sweep.evaluation
    if kind == "neighbours":
        for count in sorted(set(evaluation.studies.neighbours)):
            for variant, finding in reading.space(count).items():
                yield Source("space", variant, f"neighbours={count}", kind), finding
    elif kind == "sample_size":
        yield from _sampled(reading, model, experiment)
    elif kind == "out_of_domain":
        for layer, mean in enumerate(reading.peaks[reading.scorer.foreign].mean(0), 1):
            if np.isfinite(mean):
                source = Source("activation", "last_layer", f"layer={layer}", kind)
                yield source, Finding(float(mean), np.empty(0))
    else:
        for variant, finding in reading.findings(kind).items():
            settings = f"neighbours={evaluation.neighbours}" if variant in VARIANTS else ""
            yield Source(kind, variant, settings), finding


def _sampled(reading: Reading, model: Row, experiment: Experiment) -> Found:
    sample = experiment.sweep.evaluation.studies.sample_size
    if not sample or model["partition"] != "test" or model["replicate"] >= sample.models:
        return
    per_group = int(np.sum(reading.scorer.images.groups == 0))
    for detector in chosen_detectors(experiment):
        if detector in ("space", "activation") and reading.findings(detector):
            for size in sorted({min(size, per_group) for size in sample.images}):
                for variant, found in on_samples(reading, detector, size, sample.draws).items():
                    yield Source(detector, variant, f"images={size}", "sample_size"), found


def _row(finding: Finding, experiment: Experiment) -> Row:
    groups = experiment.dataset.group_names
    row: Row = {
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
