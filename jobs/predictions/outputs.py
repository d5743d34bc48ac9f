"""Where results may be written."""

import os
from pathlib import Path

from pipeline.errors import InputError

Destination = str | os.PathLike[str]


def destination(to: Destination, suffixes: tuple[str, ...], *inputs: Path | None) -> Path:
    """Insisting on the ending keeps a slip of the hand from replacing a table with a report."""
    path = Path(to).expanduser()
    if path.exists() and any(other and other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"{path} is an input, and would be overwritten: choose another name.")
    if path.suffix.lower() not in suffixes:
        raise InputError(f"the name {path} must end in {' or '.join(suffixes)}.")
    if path.is_dir():
        raise InputError(f"{path} is a folder: give a file's name.")
    return path
