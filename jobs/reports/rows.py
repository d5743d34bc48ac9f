"""Picking from the rows of a small table."""

from typing import Any

Row = dict[str, Any]


def where(rows: list[Row], **wanted: Any) -> list[Row]:
    return [row for row in rows if wanted.items() <= row.items()]


def column(rows: list[Row], name: str) -> list[Any]:
    """Its distinct values, in order."""
    return list(dict.fromkeys(row[name] for row in rows))
