"""Read-only SQL over every sweep of a store."""

import json
import os
import tempfile
from collections.abc import Iterable
from functools import cached_property

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from biaszoo.errors import InputError
from biaszoo.pipeline.store.completeness import progress_of
from biaszoo.pipeline.store.findings import FINDINGS, findings_content
from biaszoo.pipeline.store.layer_statistics import LAYERS
from biaszoo.pipeline.store.row_index import SMALL_READS, read_ahead
from biaszoo.pipeline.store.shard_files import ShardFile, model_files, snapshot_files
from biaszoo.pipeline.store.shards import MODELS, SNAPSHOTS, tensor_shapes
from biaszoo.pipeline.store.store import Store, SweepFolder

_SEALED = """
    set enable_external_access = false;
    set autoinstall_known_extensions = false;
    set autoload_known_extensions = false;
    set python_enable_replacements = false;
    set lock_configuration = true;
"""
_TABLES = ("sweeps", "models", "weights", "layers", "snapshots", "snapshot_layers", *FINDINGS)
_SWEEPS = pa.schema(
    {
        **dict.fromkeys(("sweep", "created", "file", "recipe"), pa.string()),
        "versions": pa.map_(pa.string(), pa.string()),
        "planned": pa.int64(),
        "done": pa.int64(),
        "evaluated": pa.bool_(),
    }
)
_PARQUET = ds.ParquetFileFormat(
    default_fragment_scan_options=ds.ParquetFragmentScanOptions(page_checksum_verification=True)
)


def query(sql: str, *, store: str | os.PathLike[str] | None = None) -> pa.Table:
    """Runs `sql`, one SELECT in DuckDB's dialect, and gives its rows as an Arrow table.

    The tables are sweeps, models, weights, layers, snapshots, snapshot_layers, scores, shares,
    results and profiles. `store` is the store's folder or address: by default $BIASZOO_STORE, else
    ./biaszoo-store.
    """
    return run_query(Store(store), sql)


def run_query(store: Store, sql: str) -> pa.Table:
    try:
        # Any query may read and write DuckDB's spill folder, so it gets an empty one.
        with (
            tempfile.TemporaryDirectory(prefix="biaszoo-query") as spill,
            duckdb.connect(config={"temp_directory": spill}) as connection,
        ):
            connection.execute(_SEALED)
            kinds = [statement.type for statement in connection.extract_statements(sql)]
            if kinds != [duckdb.StatementType.SELECT]:
                is_pivot = "pivot" in sql.lower()
                hint = " A PIVOT must list its values: ON epoch IN (0, 1)." * is_pivot
                raise InputError(f"a query must be one SELECT statement.{hint}")
            tables = _Tables(store, connection)
            # A table's files are checked as it is added, so only those that may be read are.
            for name in [name for name in _TABLES if name in sql.lower()] or _TABLES:
                tables.add(name)
            return connection.sql(sql).to_arrow_table()
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        is_reading = isinstance(error, OSError) or "reading the stream" in str(error)
        hint = "\n`biaszoo verify` tells whether the store is damaged." * is_reading
        raise InputError(f"the query failed: {error}{hint}") from error


class _Tables:
    def __init__(self, store: Store, connection: duckdb.DuckDBPyConnection) -> None:
        self._store, self._connection, self._sweeps = store, connection, store.sweeps()

    def add(self, name: str) -> None:
        if name == "sweeps":
            rows = list(map(_sweep_row, self._sweeps))
            self._connection.register(name, pa.Table.from_pylist(rows, _SWEEPS))
        elif name in FINDINGS:
            self._connection.register(name, self._findings(name))
        elif name == "models":
            self._connection.register(name, self._shards(self._models, MODELS))
        elif name in ("weights", "layers"):
            self._add_tensors(name, self._models, [MODELS.field("model_id"), MODELS.field("sweep")])
        else:
            self._add_tensors(name, self._snapshots, list(SNAPSHOTS))

    def _add_tensors(
        self, name: str, files: dict[ShardFile, list[str]], keys: list[pa.Field]
    ) -> None:
        if name.endswith("layers"):
            nested = self._connection.from_arrow(self._shards(files, [*keys, LAYERS]))
            nested.select("* exclude (layers), unnest(layers, recursive := true)").create_view(name)
            return
        # As lists of any length, since sweeps give a tensor's name to different shapes.
        names = dict.fromkeys(tensor for tensors in files.values() for tensor in tensors)
        tensors = [pa.field(tensor, pa.list_(pa.float32())) for tensor in names]
        self._connection.register(name, self._shards(files, keys + tensors))

    @cached_property
    def _models(self) -> dict[ShardFile, list[str]]:
        return self._checked(model_files(self._sweeps))

    @cached_property
    def _snapshots(self) -> dict[ShardFile, list[str]]:
        return self._checked(snapshot_files(self._sweeps, model_files(self._sweeps)))

    def _checked(self, files: list[ShardFile]) -> dict[ShardFile, list[str]]:
        """Each with its tensors' names, which are read from one file of each sweep."""
        list(read_ahead(lambda file: file.check(self._store), files, SMALL_READS))
        names = {}
        for sweep, file in {file.sweep: file for file in files}.items():
            with file.opened(self._store) as opened:
                names[sweep] = list(tensor_shapes(opened.schema_arrow))
        return {file: names[file.sweep] for file in files}

    def _shards(self, files: Iterable[ShardFile], fields: Iterable[pa.Field]) -> ds.Dataset:
        paths = [self._store.files.path(file.name) for file in files]
        shards = ds.FileSystemDataset.from_paths(
            paths, pa.schema(fields), _PARQUET, self._store.files.filesystem
        )
        # True of every row. Arrow notices a column that has lost rows only beside another one.
        return shards.filter(pc.coalesce(ds.field("model_id"), ds.field("sweep")).is_valid())

    def _findings(self, table: str) -> ds.Dataset:
        contents = (findings_content(sweep, table) for sweep in self._sweeps if sweep.seal())
        fragments = [_PARQUET.make_fragment(pa.py_buffer(content)) for content in contents]
        return ds.FileSystemDataset(fragments, FINDINGS[table], _PARQUET)


def _sweep_row(sweep: SweepFolder) -> dict[str, object]:
    frozen, settings = sweep.frozen() or {}, sweep.settings()
    return {
        "sweep": sweep.name,
        "created": frozen["provenance"].get("created"),
        "file": settings and json.dumps(settings, ensure_ascii=False),
        "recipe": json.dumps(frozen["recipe"], ensure_ascii=False),
        "versions": frozen["provenance"].get("versions"),
        **progress_of(sweep)._asdict(),
    }
