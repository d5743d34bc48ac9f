"""A sweep's report: one HTML file that needs nothing else."""

import os
from pathlib import Path

from jobs.reports.summary import Summary
from pipeline.files import publish
from pipeline.store.store import Store


def report(
    name: str,
    *,
    to: str | os.PathLike[str] | None = None,
    store: str | os.PathLike[str] | None = None,
) -> Path:
    """Writes a stored sweep's report to `to`, by default NAME.html, and gives its path."""
    path = Path(to or f"{name}.html").expanduser().absolute()
    publish(path, report_page(Summary.read(Store(store).stored_sweep(name))))
    return path


def report_page(summary: Summary) -> bytes:
    # Matplotlib takes a second to load, and most commands draw nothing.
    from jobs.reports.page import render
    from jobs.reports.sweep_figures import sweep_figures

    return render("sweep.html", summary=summary, figures=sweep_figures(summary))
