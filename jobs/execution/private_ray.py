"""Starting a Ray that listens and connects on loopback only.

Left alone, a local Ray listens on every interface, finds its address by way of a public DNS server
and queries cloud metadata addresses. Stopping that leans on its internals, so pyproject.toml pins
Ray's minor version and tests/integration/test_ray.py watches the sockets.
"""

import os
import secrets
import site
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from biaszoo.errors import InputError
from biaszoo.jobs.execution.patient_start import patient_start

_CONFINED = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only, on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # or one report is still sent
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` has Ray rebuild the environment
    "RAY_AUTH_MODE": "token",
    "TPU_SKIP_MDS_QUERY": "1",
}


def confine_ray() -> None:
    """Ray reads these once, as it is imported, so they hold for the rest of the process."""
    if "ray" in sys.modules and not _CONFINED.items() <= os.environ.items():
        raise InputError(
            "Ray was imported before biaszoo could keep it on loopback. Call biaszoo first, "
            "call ray.init() yourself, or pass in_process=True."
        )
    os.environ.update(_CONFINED)
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))


@contextmanager
def private_folder() -> Iterator[Path]:
    """For Ray's sockets and logs."""
    # A socket's path may have about 100 bytes, and Ray adds 70 of them.
    parent = None if len(tempfile.gettempdir()) < 20 else "/tmp"
    with tempfile.TemporaryDirectory(prefix="bz", dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@contextmanager
def starting_head(folder: Path) -> Iterator[None]:
    """A cluster file in HOME is the only thing that keeps the head from the metadata addresses."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    home = str(Path.home())
    os.environ["PYTHONUSERBASE"] = site.getuserbase()  # or Ray loses a `pip install --user`
    os.environ["HOME"] = str(folder)
    try:
        with patient_start(), warnings.catch_warnings():
            # JAX warns of a deadlock once it has run, but Ray forks only to start other programs.
            warnings.filterwarnings("ignore", r"os\.fork\(\) was called", RuntimeWarning)
            yield
    finally:
        os.environ["HOME"] = home
