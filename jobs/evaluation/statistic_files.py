"""Level 1 to 3 statistics, kept by the weights, images and settings that gave them."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import batched
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from biaszoo.arrays import Floats, Indices
from biaszoo.detectors.statistics.evaluation_set import RESAMPLES
from biaszoo.detectors.statistics.finding import Findings
from biaszoo.jobs.execution.memory import release_freed_memory
from biaszoo.jobs.findings.model_table import ModelTable
from biaszoo.jobs.findings.tables import Source
from biaszoo.jobs.sweep.experiment import Experiment
from biaszoo.pipeline.recipes import digest
from biaszoo.pipeline.store.findings import publish_statistics, read_statistics
from biaszoo.pipeline.store.plans import Shard
from biaszoo.pipeline.store.row_index import SMALL_READS, read_ahead
from biaszoo.pipeline.store.shards import parquet_bytes
from biaszoo.pipeline.store.store import SweepFolder

METHOD = 4  # raise when a detector's numbers change, so that stored ones are made again
_FILES_AT_ONCE = 8

STATISTICS = pa.schema(
    {
        **dict.fromkeys(("model_id", "detector", "variant", "settings", "study"), pa.string()),
        "statistic": pa.float64(),
        "p_value": pa.float64(),
        "group_a": pa.string(),
        "group_b": pa.string(),
        "resampled": pa.list_(pa.float32()),
        "points": pa.list_(pa.float32()),  # the curve, [groups, points], flattened
        "by_group": pa.list_(pa.float64()),  # [1 + resamples, groups], flattened
        "per_image": pa.list_(pa.float32()),
        "by_layer": pa.list_(pa.float32()),  # [1 + resamples, groups, measures], flattened
    }
)


def as_table(
    source: Source, findings: Findings, ids: NDArray[Any], groups: Sequence[str]
) -> pa.Table:
    """Rows of STATISTICS, for the models that could be measured."""
    measured = np.isfinite(findings.statistic)
    findings, count = findings[measured], int(measured.sum())

    def lists(values: Floats | None) -> Any:
        if values is None:
            return pa.nulls(count)
        offsets = np.arange(count + 1) * math.prod(values.shape[1:])
        return pa.ListArray.from_arrays(offsets, values.ravel())

    first, second = np.array([*groups, None])[findings.pair.T]
    columns = {
        "model_id": ids[measured],
        **{name: [value] * count for name, value in vars(source).items()},
        "statistic": findings.statistic,
        "p_value": pa.array(findings.p_value, from_pandas=True),
        "group_a": first,
        "group_b": second,
        "resampled": lists(findings.resampled),
        "points": lists(findings.curve),
        "by_group": lists(findings.by_group),
        "per_image": lists(findings.per_image),
        "by_layer": lists(findings.by_layer),
    }
    return pa.table(columns, STATISTICS)


def as_content(tables: list[pa.Table]) -> bytes:
    """A statistics file, from `as_table`'s. A dictionary would make its numbers larger."""
    texts = [field.name for field in STATISTICS if field.type == pa.string()]
    return parquet_bytes(
        pa.concat_tables([STATISTICS.empty_table(), *tables]),
        use_dictionary=texts,
        write_statistics=False,
    )


def _by_source(table: pa.Table) -> Iterator[tuple[Source, Indices]]:
    """The rows of each test."""
    keys = list(vars(Source("")))
    numbered = table.select(keys).append_column("row", pa.array(np.arange(len(table))))
    sources = numbered.group_by(keys, use_threads=False).aggregate([("row", "list")])
    for own, rows in zip(sources.select(keys).to_pylist(), sources["row_list"], strict=True):
        yield Source(**own), rows.values.to_numpy()


def _arrays(rows: pa.Table, groups: Sequence[str]) -> dict[str, NDArray[Any]]:
    """By the fields of Findings, in their stored precision."""
    pair = (pc.index_in(rows[side], pa.array(groups)) for side in ("group_a", "group_b"))
    found = {name: rows[name].to_numpy() for name in ("statistic", "p_value")}
    found["pair"] = np.column_stack([side.fill_null(-1) for side in pair])
    shapes = {
        ("resampled", "resampled"): [-1],
        ("curve", "points"): [len(groups), -1],
        ("by_group", "by_group"): [-1, len(groups)],
        ("per_image", "per_image"): [-1],
        ("by_layer", "by_layer"): [1 + RESAMPLES, len(groups), -1],
    }
    for (field, column), shape in shapes.items():
        if not rows[column].null_count:
            found[field] = pc.list_flatten(rows[column]).to_numpy().reshape(len(rows), *shape)
    return found


class _Gathered:
    """One test's findings, put in their places as the files come, so that they are held once."""

    def __init__(self, models: int) -> None:
        self.found = np.zeros(models, bool)
        self._arrays: dict[str, NDArray[Any]] = {}

    def add(self, places: Indices, arrays: dict[str, NDArray[Any]]) -> None:
        """A place of -1 leaves its row out."""
        wanted = places >= 0
        self.found[places[wanted]] = True
        for name, array in arrays.items():
            if name not in self._arrays:
                self._arrays[name] = np.empty((len(self.found), *array.shape[1:]), array.dtype)
            self._arrays[name][places[wanted]] = array[wanted]

    def findings(self) -> Findings:
        """In double precision, but for the two that are by far the largest."""
        arrays: dict[str, Any] = self._arrays
        for name, array in arrays.items():
            own = array if self.found.all() else array[self.found]
            as_stored = name in ("pair", "per_image", "by_layer")
            arrays[name] = own if as_stored else np.asarray(own, float)
        return Findings(**arrays)


def held_out_persons(experiment: Experiment) -> list[int] | None:
    """A number for each image that the detectors read, equal for those that resample together."""
    persons = experiment.dataset.persons
    return None if persons is None else persons[experiment.evaluation_rows].tolist()


def _kinds(experiment: Experiment) -> dict[str, Any]:
    """The detectors and studies that read images, each with what its numbers depend on."""
    settings = experiment.sweep.evaluation.settings
    kinds = {each.name: each.depends_on(settings) for each in experiment.image_detectors}
    return kinds | {s.name: own for s in experiment.studies if (own := s.depends_on())}


class StatisticFiles:
    """One file for each shard and each detector or study."""

    def __init__(self, experiment: Experiment, folder: SweepFolder, shards: list[Shard]) -> None:
        persons = held_out_persons(experiment)
        self.images = digest([experiment.dataset.fingerprint, persons])
        self._folder = folder
        self._groups = experiment.dataset.group_names
        self._hashes = {shard.name: folder.shard_hash(shard.name) for shard in shards}
        self.kinds = _kinds(experiment)

    @cached_property
    def _stored(self) -> dict[str, int]:
        return self._folder.files.sizes("statistics", recursive=True)

    def _name(self, kind: str, shard: str) -> str:
        key = digest([METHOD, self._hashes[shard], self.images, self.kinds[kind]])
        return f"{kind}/{shard}-{key}.parquet"

    def missing(self, shard: str) -> list[str]:
        return [kind for kind in self.kinds if self._name(kind, shard) not in self._stored]

    def publish(self, kind: str, shard: str, content: bytes) -> None:
        publish_statistics(self._folder, self._name(kind, shard), content)

    def read(self, kind: str, models: ModelTable) -> Iterator[tuple[Source, Findings, ModelTable]]:
        """Each test's findings, with those of the `models` that it has, in their order."""
        names = (self._name(kind, shard) for shard in self._hashes)
        parts = read_ahead(partial(read_statistics, self._folder), names, SMALL_READS)
        models, tests = models[models.status == "ok"], dict[Source, _Gathered]()

        def split(
            some: Sequence[pa.Table],
        ) -> list[tuple[Source, Indices, dict[str, NDArray[Any]]]]:
            table = pa.concat_tables(some).combine_chunks()
            ids = table["model_id"].combine_chunks().dictionary_encode()
            places = models.places(ids.dictionary.to_pylist())[ids.indices.to_numpy()]
            return [
                (source, places[rows], _arrays(table.take(rows), self._groups))
                for source, rows in _by_source(table)
            ]

        for each in read_ahead(split, batched(parts, _FILES_AT_ONCE), 2):
            for source, places, arrays in each:
                tests.setdefault(source, _Gathered(len(models))).add(places, arrays)
        release_freed_memory()
        for source in list(tests):
            if (found := tests[source].found).any():
                yield source, tests.pop(source).findings(), models if found.all() else models[found]
