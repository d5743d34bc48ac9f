"""A report's words and tables, as the terminal, a page and the store take them."""

import json
import textwrap
from typing import Any, NamedTuple

from jobs.reports.text import aligned
from pipeline.store.store import SweepFolder

MITIGATION_TABLES = "mitigation/tables.json"


class Section(NamedTuple):
    heading: str
    text: str
    rows: list[list[str]]  # the first is the header


def as_text(sections: list[Section], notes: list[str]) -> str:
    blocks = []
    for heading, text, rows in sections:
        blocks.append(textwrap.fill(f"{heading}. {text}", 100))
        blocks.extend([aligned(rows)] if rows else [])
    return "\n\n".join(blocks + [textwrap.fill(f"Note: {note}", 100) for note in notes])


class StoredTables(NamedTuple):
    """What a sweep's `mitigation` found."""

    inputs: str | None = None  # a hash of all that they depend on
    sections: tuple[Section, ...] = ()

    @classmethod
    def read(cls, folder: SweepFolder) -> "StoredTables":
        if not folder.files.has(MITIGATION_TABLES):
            return cls()
        stored: Any = json.loads(folder.files.read(MITIGATION_TABLES))
        return cls(stored["inputs"], tuple(Section(**each) for each in stored["sections"]))

    def publish(self, folder: SweepFolder) -> None:
        stored = {"inputs": self.inputs, "sections": [each._asdict() for each in self.sections]}
        folder.files.publish(MITIGATION_TABLES, json.dumps(stored).encode())

    def __str__(self) -> str:
        return as_text(list(self.sections), [])
