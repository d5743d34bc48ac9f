"""Runs in the Ray process that starts a job's command."""

import os
import sys


def put_first() -> None:
    """Makes `python` mean Ray's own, even if Ray was started without activating its environment."""
    os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ.get("PATH", "")
