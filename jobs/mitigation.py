"""A sweep's `mitigation`: from its one model to the tables of arXiv 2501.07885."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jobs.reports.sections import MITIGATION_TABLES, Section, StoredTables
from jobs.sweep.experiment import Experiment, digest
from jobs.sweep.mitigation_study import MitigationStudy
from pipeline.data.dataset import HELD_OUT, Dataset
from pipeline.models.blueprint import Blueprint
from pipeline.models.stored_model import StoredModel
from pipeline.store.plans import Shard
from pipeline.store.shards import Tensors, open_parquet, read_tensors
from pipeline.store.store import REPORT, SweepFolder

if TYPE_CHECKING:
    from jobs.execution.bench import Bench
    from jobs.execution.workers import Workers

PREDICTIONS = "mitigation/predictions.csv"
_METHOD = 1  # raise when the tables' numbers change, so that stored ones are made again


def study_mitigation(
    experiment: Experiment,
    folder: SweepFolder,
    shards: list[Shard],
    workers: Callable[[], "Workers"],
) -> None:
    """Brings the stored tables up to date. `workers` is called only if there is work for them."""
    study, dataset, inputs = experiment.sweep.mitigation, experiment.grouped, None
    if study:
        (model,), (shard,) = experiment.models(experiment.cohorts), shards
        stored = model.id, folder.shard_hash(shard.name)
        inputs = digest([_METHOD, stored, dataset.fingerprint, dataset.origins, asdict(study)])
    if inputs == StoredTables.read(folder).inputs:
        return
    for name in (REPORT, MITIGATION_TABLES, PREDICTIONS):
        folder.files.delete(name)
    if study:
        weights = _weights(folder.read_shard(shard.name), model.id)
        logits = workers().ask(partial(_held_out_logits, weights))
        StoredTables(inputs, tuple(_sections(study, dataset, logits, folder))).publish(folder)


def _weights(shard: bytes, model_id: str) -> Tensors:
    place = open_parquet(shard).read(["model_id"])["model_id"].to_pylist().index(model_id)
    return {name: stack[place] for name, stack in read_tensors(shard).items()}


def _held_out_logits(weights: Tensors, bench: "Bench") -> NDArray[np.float32]:
    dataset = bench.experiment.dataset
    model = StoredModel({}, weights, Blueprint.from_recipe(bench.experiment.recipe))
    return model(dataset.pixels[dataset.parts == HELD_OUT])


def _sections(
    study: MitigationStudy, dataset: Dataset, logits: NDArray[np.float32], folder: SweepFolder
) -> list[Section]:
    # These load SciPy, which an up-to-date sweep has no need of.
    from scipy.special import softmax

    from jobs.reports.paper_tables import paper_tables
    from jobs.reports.table_files import table_file

    if not np.isfinite(logits).all():
        return [Section("Mitigation", "The model diverged, so there is nothing to correct.", [])]
    held_out, scores = dataset.parts == HELD_OUT, softmax(logits.astype(float), axis=1)
    table = pa.table(
        {
            "label": np.array(dataset.class_names)[dataset.labels[held_out]],
            "group": np.array(dataset.group_names)[dataset.groups[held_out]],
            **{f"pred_{name}": s for name, s in zip(dataset.class_names, scores.T, strict=True)},
        }
    )
    folder.files.publish(PREDICTIONS, table_file(iter(table.to_batches()), ".csv"))
    about = f"These tables follow arXiv 2501.07885, and come from the sweep's {PREDICTIONS}."
    if dataset.origins:
        about += f" The labels taken as true are {'; '.join(dataset.origins[:5])}."
    tables = paper_tables(table, study.merges(dataset.class_names), study.held_out)
    return [Section("Mitigation", about, []), *tables]
