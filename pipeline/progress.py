"""A progress bar on stderr, for work that turns out to take a while."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(
    task: str,
    unit: str,
    items: Iterable[Any] | None = None,
    total: int | None = None,
    **options: Any,
) -> "tqdm[Any]":
    """`options` are tqdm's."""
    interval = 0.5 if sys.stderr.isatty() else 15  # a log keeps every line
    options = {"iterable": items, "delay": 1, **options}
    return tqdm(desc=task, total=total, unit=f" {unit}", mininterval=interval, **options)
