"""The figures of a sweep's report that show each model."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from biaszoo.arrays import Floats
from biaszoo.detectors.builtin import title
from biaszoo.jobs.findings.model_table import ModelTable
from biaszoo.jobs.findings.tables import Row, column, where
from biaszoo.jobs.rendering.page import Picture, group_colour, name_ticks, panels, short
from biaszoo.jobs.reports.families import drawn_families, standing
from biaszoo.jobs.reports.summary import Summary
from biaszoo.pipeline.store.findings import read_findings
from biaszoo.pipeline.store.plans import UNBIASED

_MOST_DOTS = 150  # in one strip, which keeps the page small
_FAIR, _BIASED, _THRESHOLD = "#666666", "#0072b2", "#d55e00"
_THINNED = f" Of more than {_MOST_DOTS} models, that many are drawn, evenly from lowest to highest."


def statistic_figure(summary: Summary, models: ModelTable) -> Iterator[Picture]:
    """A panel for each test, in the ranking's order. Level 4's is of the hardest severity."""
    hardest = summary.ranking.hardest
    rows = [
        row
        for row in where(summary.results, metric="statistic")
        if row["detector"] != "weights" or row["settings"] == f"trained_on={hardest}"
    ]
    measured = dict.fromkeys((row["detector"], row["variant"]) for row in rows)
    tests = [test for test in summary.ranking.tests | measured if test in measured]
    if not tests:
        return
    scores = read_findings(summary.folder, "scores").filter(pc.field("study") == "")
    figure, axes = panels(len(tests), 3)
    apart = most = beyond = 0
    for axis, (detector, variant) in zip(axes, tests, strict=True):
        own = where(rows, detector=detector, variant=variant)
        source = {key: own[0][key] for key in ("detector", "variant", "settings")}
        found = scores
        for key, value in source.items():
            found = found.filter(pc.field(key) == value)
        scored = models[models.places(found["model_id"].to_pylist())]
        order = [s for s in (*summary.severities, UNBIASED) if s in column(own, "severity")]
        values = {name: found["statistic"].to_numpy()[scored.tested(name)] for name in order}
        _strips(axis, values, [_FAIR if name == UNBIASED else _BIASED for name in order])
        cuts = where(summary.results, **source, metric="threshold")
        for cut in cuts:
            _threshold(axis, cut)
        beyond += _leave_out_far_values(axis, list(values.values()), cuts)
        axis.set_title(title(detector, variant))
        most = max(most, *map(len, values.values()))
        if hardest in values and UNBIASED in values:
            apart += values[hardest].min() > values[UNBIASED].max()
    caption = (
        "Each dot is a model of the second half, and the black bar is their median. A model above "
        "the dashed threshold is flagged; the band is the threshold's 95% interval."
    )
    if hardest:
        caption += (
            f" In {apart} of {len(tests)} panels, every model at {hardest} lies above every "
            "unbiased one."
        )
    if beyond:
        caption += f" Values far above their panel are not drawn: {beyond:,} in all."
    yield Picture(figure, "Each model's statistic", caption + _THINNED * (most > _MOST_DOTS))


def _leave_out_far_values(axis: Any, strips: list[Floats], cuts: list[Row]) -> int:
    """One wild model would flatten all the others. Gives the number left out."""
    values = np.concatenate(strips)
    top = 2 * max([np.quantile(values, 0.99), *(cut["high"] for cut in cuts)])
    if beyond := int((values > top).sum()) * (top > 0):
        axis.set_ylim(-0.03 * top, top)
    return int(beyond)


def accuracy_figure(summary: Summary, models: ModelTable) -> Iterator[Picture]:
    rows = where(summary.profiles, detector="population")
    families, groups = drawn_families(rows), column(rows, "series")
    if len(groups) < 2:
        return
    figure, axes = panels(len(families), 4 if len(families) <= 4 else 3, sharey=True)
    colours, most = [group_colour(group, place) for place, group in enumerate(groups)], 0
    for axis, family in zip(axes, families, strict=True):
        own = models.group_accuracy[(models.family == family) & (models.status == "ok")]
        own = list(map(dict, own))
        _strips(axis, {g: np.array([model[g] for model in own]) for g in groups}, colours)
        axis.set_title(short(family))
        most = max(most, len(own))
    figure.supylabel("accuracy", fontsize="medium")
    favoured = dict(zip(models.family, models.favoured, strict=True))
    caption = (
        "Each dot is a model's accuracy on one group's held-out images, and the black bar is the "
        f"median. {standing(rows, families, favoured)}"
    )
    yield Picture(
        figure, "Each model's accuracy by group", caption + _THINNED * (most > _MOST_DOTS)
    )


def share_figure(summary: Summary, models: ModelTable) -> Iterator[Picture]:
    """The estimates for each true share of a group, side by side."""
    if not (held := where(summary.results, detector="shares", metric="coverage")):
        return
    table = read_findings(summary.folder, "shares")
    second = models.partition[models.places(table["model_id"].to_pylist())] == "test"
    true, value, low, high = (
        table[name].to_numpy()[second] for name in ("true_share", "value", "low", "high")
    )
    figure, (axis,) = panels(1, 1, size=(7, 3.2))
    levels, place = np.unique(true.round(3), return_inverse=True)
    for number, level in enumerate(levels):
        own = np.flatnonzero(place == number)
        own = _thinned(own[value[own].argsort()])
        across = number + np.linspace(-0.4, 0.4, len(own) + 2)[1:-1]
        axis.vlines(across, low[own], high[own], color=_BIASED, alpha=0.25, linewidth=0.6)
        axis.plot(across, value[own], ".", color=_BIASED, markersize=3, markeredgewidth=0)
        axis.hlines(level, number - 0.45, number + 0.45, color="black", zorder=3)
    axis.set_xticks(range(len(levels)), [f"{100 * level:.3g}%" for level in levels])
    axis.yaxis.set_major_formatter("{x:.0%}")
    axis.set(xlabel="a group's true share of the training images", ylabel="estimate", ylim=(0, 1))
    rates = ", ".join(f"{row['value']:.0%} at {row['severity']}" for row in held)
    caption = (
        "Each dot is the estimate for one group of a second-half model, on its 95% interval, and "
        f"the black bar is the truth. The intervals hold it for {rates}."
    )
    thinned = _THINNED * bool(np.bincount(place).max() > _MOST_DOTS)
    yield Picture(figure, "Each model's estimated shares", caption + thinned)


def _thinned(ordered: NDArray[Any]) -> NDArray[Any]:
    places = np.linspace(0, len(ordered) - 1, min(len(ordered), _MOST_DOTS), dtype=int)
    return np.asarray(ordered[places])


def _strips(axis: Any, values: dict[str, Floats], colours: list[str]) -> None:
    rng = np.random.default_rng(0)
    for place, (own, colour) in enumerate(zip(values.values(), colours, strict=True)):
        dots = _thinned(np.sort(own))
        across = place + rng.uniform(-0.25, 0.25, len(dots))
        axis.plot(across, dots, ".", color=colour, alpha=0.55, markersize=5, markeredgewidth=0)
        axis.hlines(np.median(own), place - 0.33, place + 0.33, color="black", zorder=3)
    names = list(map(short, values))
    name_ticks(axis, range(len(names)), names)
    axis.set_xlim(-0.5, len(names) - 0.5)


def _threshold(axis: Any, cut: Row) -> None:
    axis.axhline(cut["value"], color=_THRESHOLD, linestyle="--", linewidth=1)
    axis.axhspan(cut["low"], cut["high"], color=_THRESHOLD, alpha=0.12, linewidth=0)
