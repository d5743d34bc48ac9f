"""Runs first in each Ray process of a job: the one that starts its command, and its workers."""

import os
import sys
from pathlib import Path


def settle() -> None:
    folder = Path(__file__).parents[2]  # what was submitted
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    # So that `python` is Ray's own, even if Ray was started without activating its environment.
    os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ.get("PATH", "")
