"""A progress bar on stderr, for work that turns out to take a while."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress(items: Iterable[Item], task: str, unit: str) -> Iterable[Item]:
    interval = 0.5 if sys.stderr.isatty() else 15
    return tqdm(items, desc=task, unit=f" {unit}", mininterval=interval, delay=2, leave=False)
