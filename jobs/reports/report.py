"""A sweep's report: one HTML file that needs nothing else."""

import os
from pathlib import Path

from jobs.reports.summary import Summary
from pipeline.files import destination, publish
from pipeline.store.folders import Folder
from pipeline.store.store import REPORT, Store, SweepFolder, store_location


def report(
    name: str,
    *,
    to: str | os.PathLike[str] | None = None,
    store: str | os.PathLike[str] | None = None,
    address: str | None = None,
) -> Path:
    """Writes a stored sweep's report to `to`, by default NAME.html, and gives its path.

    With the `address` of a Ray job server, the store is read on that cluster's head.
    """
    path = destination(to or f"{name}.html", (".html",)).absolute()
    if address:
        from jobs.cluster.head_report import report_from_head

        publish(path, report_from_head(address, name, str(Folder.at(store_location(store)))))
    else:
        publish(path, stored_report(name, store))
    return path


def reported(folder: SweepFolder) -> Summary:
    """Stores the sweep's report, unless it has a current one."""
    summary = Summary.read(folder)
    if not folder.files.has(REPORT):
        folder.files.publish(REPORT, report_page(summary))
    return summary


def stored_report(name: str, store: str | os.PathLike[str] | None) -> bytes:
    return report_page(Summary.read(Store(store).stored_sweep(name)))


def report_page(summary: Summary) -> bytes:
    # Matplotlib takes a second to load, and most commands draw nothing.
    from jobs.reports.page import render
    from jobs.reports.sweep_figures import sweep_figures

    return render("sweep.html", summary=summary, figures=sweep_figures(summary))
