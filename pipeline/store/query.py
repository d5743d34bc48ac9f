"""Read-only SQL over every sweep of a store."""

import os

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds

from pipeline.errors import InputError
from pipeline.store.findings import FINDINGS
from pipeline.store.shards import MODELS, open_parquet, tensor_shapes
from pipeline.store.store import Store

_SEALED = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "lock_configuration": True,
}


def query(sql: str, *, store: str | os.PathLike[str] | None = None) -> pa.Table:
    """Runs one SELECT over `models`, `weights`, `scores`, `results` and `profiles`."""
    try:
        with duckdb.connect(config=dict(_SEALED)) as connection:
            kinds = [statement.type for statement in connection.extract_statements(sql)]
            if kinds != [duckdb.StatementType.SELECT]:
                raise InputError("a query must be one SELECT statement.")
            for name, table in _tables(Store(store)).items():
                connection.register(name, table)
            return connection.sql(sql).to_arrow_table()
    except (duckdb.Error, pa.ArrowException) as error:
        raise InputError(f"the query failed: {error}") from error


def _tables(store: Store) -> dict[str, ds.Dataset]:
    sweeps = store.sweeps()
    shards: list[str] = []
    tensors: dict[str, pa.DataType] = {}
    for sweep in sweeps:
        if names := sorted(sweep.committed()):
            shards += map(sweep.shard_path, names)
            with sweep.reading(names[0]) as file:
                shapes = tensor_shapes(open_parquet(file).schema_arrow)
            # Lists of any length, since sweeps give a tensor's name to different shapes.
            tensors |= dict.fromkeys(shapes, pa.list_(pa.float32()))
    weights = pa.schema({"model_id": pa.string(), "sweep": pa.string(), **tensors})
    tables = {
        "models": _dataset(store, shards, MODELS),
        "weights": _dataset(store, shards, weights),
    }
    evaluated = [sweep for sweep in sweeps if sweep.findings_inputs()]
    for name, schema in FINDINGS.items():
        tables[name] = _dataset(store, [sweep.findings_path(name) for sweep in evaluated], schema)
    return tables


def _dataset(store: Store, paths: list[str], schema: pa.Schema) -> ds.Dataset:
    checked = ds.ParquetFragmentScanOptions(page_checksum_verification=True)
    parquet = ds.ParquetFileFormat(default_fragment_scan_options=checked)
    return ds.dataset(paths, schema, parquet, store.files.filesystem)
