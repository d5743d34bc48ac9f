"""An Arrow table as aligned text, CSV, JSON or Parquet."""

import csv
import io
import json
import math
from decimal import Decimal
from typing import Any

import pyarrow as pa

from jobs.reports.text import aligned
from pipeline.store.shards import parquet_bytes

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def table_bytes(table: pa.Table, form: str) -> bytes:
    if form == "parquet":
        return parquet_bytes(table)
    names = _unique(table.column_names)
    columns = [map(_plain, column.to_pylist(maps_as_pydicts="lossy")) for column in table.columns]
    rows = list(zip(*columns, strict=True))
    if form == "json":
        objects = (json.dumps(dict(zip(names, row, strict=True)), default=str) for row in rows)
        return ("[" + ",\n ".join(objects) + "]\n").encode()
    if form == "table":
        return (aligned([names, *rows]) + "\n").encode()
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_csv_cell, row) for row in [names, *rows])
    return text.getvalue().encode()


def _unique(names: list[str]) -> list[str]:
    """A join repeats names, and a JSON object would keep only the last."""
    unique: list[str] = []
    for name in names:
        while name in unique:
            name += "_"
        unique.append(name)
    return unique


def _plain(value: Any) -> Any:
    """JSON has no NaN, infinity or decimal type."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else value


def _csv_cell(value: Any) -> Any:
    if isinstance(value, dict | list):
        return json.dumps(value, default=str)
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS) and not _is_number(value):
        return f"'{value}"  # or a spreadsheet would run it
    return value


def _is_number(text: str) -> bool:
    return text[1:].replace(".", "", 1).isdecimal()
