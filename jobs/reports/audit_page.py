"""An audit's HTML report, and its figures."""

from collections.abc import Sequence
from typing import Any

from detectors.space import ECDF_POINTS
from jobs.audit.findings import Audit, Indicator
from jobs.audit.verdict import GAP_WORDS
from jobs.reports.audit_sections import LEVELS, audit_sections
from jobs.reports.fairness_pages import drawing, rate_pictures, short
from jobs.reports.page import Picture, group_colour, panels, picture, render


def audit_page(found: Audit) -> bytes:
    verdict, *sections = audit_sections(found)
    with drawing():
        figures = {
            verdict.heading: [_gaps(found)],
            "True-positive rates": rate_pictures({"": found.output.true_positive_rate}),
        }
        if found.space:
            figures[LEVELS["space"]] = [_ecdf(found.space)]
        if found.activation:
            figures[LEVELS["activation"]] = [_by_layer(found.activation)]
    return render("audit.html", found=found, verdict=verdict, sections=sections, figures=figures)


def _gaps(found: Audit) -> Picture:
    figure, (axis,) = panels(1, 1, (7.5, 1.1))
    tolerance, gaps = found.output.tolerance, found.output.gaps
    axis.axvspan(0, tolerance, color="#e3f1ea")
    axis.axvline(tolerance, color="#009e73", linewidth=1)
    for place, gap in enumerate(gaps.values()):
        if gap.value is not None:
            axis.hlines(place, gap.low, gap.high, "#1b1b1b")
            axis.plot(gap.value, place, "o", color="#1b1b1b", clip_on=False)
    axis.set_yticks(range(len(gaps)), [GAP_WORDS[name] for name in gaps])
    widest = max(0.01, tolerance, *(gap.high or 0 for gap in gaps.values()))
    axis.set(xlim=(0, 1.1 * widest), ylim=(len(gaps) - 0.5, -0.5), xlabel="points")
    axis.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}")
    caption = "The shaded band is the tolerance. Lines are 95% intervals."
    return picture(figure, "Gaps against the tolerance", caption)


def _ecdf(level: Indicator) -> Picture:
    figure, axis = _lines(level, range(len(ECDF_POINTS)), "-")
    axis.set_xticks(range(len(ECDF_POINTS)), [f"{point:g}" for point in ECDF_POINTS])
    axis.set(xlabel="log-odds of own class (uneven steps)", ylabel="share at or below")
    caption = "A curve further to the right is a group whose classes are kept further apart."
    return picture(figure, "Neighbours of the same class", caption)


def _by_layer(level: Indicator) -> Picture:
    layers = range(1, len(next(iter(level.curve.values()))) + 1)
    figure, axis = _lines(level, layers, ".-")
    axis.set(xlabel="convolution", ylabel="activation")
    axis.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    caption = "Each group's mean, over images, of the largest spatial mean among a layer's maps."
    return picture(figure, "Activation by layer", caption)


def _lines(level: Indicator, points: Sequence[int], style: str) -> tuple[Any, Any]:
    figure, (axis,) = panels(1, 1, (7.5, 2.4))
    lines = [
        axis.plot(points, values, style, color=group_colour(group, place))[0]
        for place, (group, values) in enumerate(level.curve.items())
    ]
    figure.legend(lines, list(map(short, level.curve)), loc="outside right upper")
    return figure, axis
