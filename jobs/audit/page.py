"""An audit's HTML report, and its figures."""

from biaszoo.detectors.builtin import DETECTORS
from biaszoo.detectors.detector import Curve
from biaszoo.jobs.audit.gap_verdict import GAP_WORDS
from biaszoo.jobs.audit.results import Audit, Indicator
from biaszoo.jobs.audit.sections import audit_sections
from biaszoo.jobs.predictions.pages import rate_pictures
from biaszoo.jobs.rendering.page import Picture, group_colour, house_style, panels, render, short

_MOST_TICKS = 20


def audit_page(found: Audit) -> bytes:
    verdict, *sections = audit_sections(found)
    with house_style():
        figures = {
            verdict.heading: [_gaps(found)],
            "True-positive rates": rate_pictures({"": found.output.true_positive_rate}),
        }
        for name, level in found.indicators.items():
            if (curve := DETECTORS[name].curve) and level.curve:
                figures[DETECTORS[name].heading] = [_curve(level, curve, found.model.classes)]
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
    return Picture(figure, "Gaps against the tolerance", caption)


def _curve(level: Indicator, curve: Curve, classes: list[str]) -> Picture:
    figure, (axis,) = panels(1, 1, (7.5, 2.4))
    lines = [
        axis.plot(values, ".-", color=group_colour(group, place))[0]
        for place, (group, values) in enumerate(level.curve.items())
    ]
    count = len(next(iter(level.curve.values())))
    ticks, step = curve.names(classes, count), -(-count // _MOST_TICKS)
    axis.set_xticks(range(0, count, step), ticks[::step])
    axis.set(xlabel=curve.x_label, ylabel=curve.y_label)
    figure.legend(lines, list(map(short, level.curve)), loc="outside right upper")
    return Picture(figure, curve.heading, curve.caption)
