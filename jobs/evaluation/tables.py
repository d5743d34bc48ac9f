"""The population under evaluation, and the rows of findings as they are gathered."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from detectors.verdicts import Estimate
from pipeline.store.findings import FINDINGS
from pipeline.store.plans import Shard
from pipeline.store.shards import open_parquet, parquet_bytes
from pipeline.store.store import SweepFolder


@dataclass(frozen=True)
class Roster:
    """Stored models, one array per column."""

    model_id: NDArray[Any]
    family: NDArray[Any]
    severity: NDArray[Any]
    favoured: NDArray[Any]
    share: NDArray[np.float64]
    partition: NDArray[Any]
    status: NDArray[Any]
    accuracy: NDArray[np.float64]
    group_accuracy: NDArray[Any]  # lists of (group, accuracy)
    shard: NDArray[Any]

    @classmethod
    def read(cls, folder: SweepFolder, shards: list[Shard]) -> "Roster":
        columns = [field.name for field in fields(cls)][:-1]
        parts = [folder.read_part(s.name, lambda f: open_parquet(f).read(columns)) for s in shards]
        table = pa.concat_tables(parts)
        names = np.array([shard.name for shard in shards], object).repeat(list(map(len, parts)))
        return cls(**{name: table[name].to_numpy() for name in columns}, shard=names)

    def __len__(self) -> int:
        return len(self.model_id)

    def __getitem__(self, rows: NDArray[Any]) -> "Roster":
        return Roster(*(getattr(self, field.name)[rows] for field in fields(self)))

    def tested(self, severity: str) -> NDArray[np.bool_]:
        """Marks its models on the second half."""
        return np.asarray((self.severity == severity) & (self.partition == "test"))

    def places(self, model_ids: list[str]) -> NDArray[np.intp]:
        """Where each of these is; -1 for a stranger."""
        return np.array([self._place.get(model_id, -1) for model_id in model_ids], np.intp)

    @cached_property
    def _place(self) -> dict[str, int]:
        return {model_id: row for row, model_id in enumerate(self.model_id)}


@dataclass(frozen=True)
class Source:
    """What gave a row."""

    detector: str
    variant: str = ""
    settings: str = ""
    study: str = ""


class Tables:
    def __init__(self, sweep: str) -> None:
        self._sweep = sweep
        self._scores = [FINDINGS["scores"].empty_table()]
        self._results: list[dict[str, Any]] = []
        self._profiles: list[dict[str, Any]] = []

    def _origin(self, source: Source) -> dict[str, str]:
        return {"sweep": self._sweep, **vars(source)}

    def add_scores(self, source: Source, **columns: Any) -> None:
        """Columns left out are null."""
        count, schema = len(columns["model_id"]), FINDINGS["scores"]
        shared = dict.fromkeys(schema.names) | self._origin(source)
        full = {name: columns.get(name, [value] * count) for name, value in shared.items()}
        self._scores.append(pa.table(full, schema))

    def add_result(self, source: Source, severity: str, metric: str, estimate: Estimate) -> None:
        row = {"severity": severity, "metric": metric, **estimate._asdict()}
        self._results.append(self._origin(source) | row)

    def add_point(
        self, source: Source, family: str, curve: str, series: str, x: str, estimate: Estimate
    ) -> None:
        row = {"family": family, "curve": curve, "series": series, "x": x, **estimate._asdict()}
        self._profiles.append(self._origin(source) | row)

    def contents(self) -> dict[str, bytes]:
        return {
            "scores": parquet_bytes(pa.concat_tables(self._scores)),
            "results": parquet_bytes(pa.Table.from_pylist(self._results, FINDINGS["results"])),
            "profiles": parquet_bytes(pa.Table.from_pylist(self._profiles, FINDINGS["profiles"])),
        }


def distinct(values: NDArray[Any]) -> list[str]:
    """In order of first appearance."""
    return list(dict.fromkeys(values))
