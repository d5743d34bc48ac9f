"""The HTML report of a stored sweep."""

import os

from biaszoo.detectors.builtin import CALIBRATED_TESTS, DETECTORS
from biaszoo.jobs.reports.families import bias_text
from biaszoo.jobs.reports.summary import Summary
from biaszoo.pipeline.store.report_file import has_sound_report, publish_report
from biaszoo.pipeline.store.store import Store, SweepFolder


def reported(folder: SweepFolder) -> Summary:
    """Stores the sweep's report, unless it has a current one."""
    summary = Summary.read(folder)
    if not has_sound_report(folder):
        publish_report(folder, report_page(summary))
    return summary


def stored_report(name: str, store: str | os.PathLike[str] | None) -> bytes:
    return report_page(Summary.read(Store(store).stored_sweep(name)))


def report_page(summary: Summary) -> bytes:
    # Matplotlib takes a second to load, and most commands draw nothing.
    from biaszoo.jobs.rendering.page import render
    from biaszoo.jobs.reports.figures import sweep_figures

    return render(
        "sweep.html",
        summary=summary,
        figures=sweep_figures(summary),
        detectors=[each for name, each in DETECTORS.items() if name in summary.inputs["detectors"]],
        calibrated_tests=CALIBRATED_TESTS,
        bias_text=bias_text,
    )
