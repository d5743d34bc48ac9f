"""The figures of the studies that a sweep switched on, drawn from its `results`."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.ticker import LogLocator

from jobs.reports.page import Picture, group_colour, panels, picture, share_grid
from jobs.reports.rows import Row, column, where
from jobs.reports.summary import title

_BANDS = "Bands are 95% intervals."


def study_figures(studies: list[Row]) -> Iterator[Picture]:
    rows = [row | _settings(row) for row in studies]
    if own := where(rows, study="thresholds"):
        caption = "The share of the second half's models above each threshold."
        yield _lines(own, "threshold", "severity", "Recall against threshold", caption)
    if own := where(rows, study="neighbours", metric="statistic"):
        caption = "The mean statistic of the second half's models."
        yield _lines(own, "neighbours", "severity", "Level 2: neighbourhood size", caption)
    if own := where(rows, study="sample_size", metric="statistic"):
        caption = "The mean statistic over random samples of this many images a group."
        yield _lines(own, "images", "severity", "Levels 2 and 3: sample size", caption)
    if own := where(rows, study="sample_size", metric="flagged"):
        own = [row | {"variant": f"flagged at {row['threshold']}"} for row in own]
        caption = "The share of those samples on which level 3 reaches the threshold."
        yield _lines(own, "images", "severity", "Level 3: flags by sample size", caption)
    if own := where(rows, study="learning_curve", metric="accuracy"):
        own = [row | {"block": row["variant"], "variant": f"at {row['severity']}"} for row in own]
        caption = "Accuracy on the second half, by the models a family that a detector learnt from."
        yield _lines(own, "models", "block", "Level 4: learning curves", caption)
    if own := where(rows, study="transfer", metric="accuracy"):
        yield _transfer(own)


def _settings(row: Row) -> dict[str, str]:
    return dict(re.findall(r"(?:^|,)([a-z_]+)=(.*?)(?=,[a-z_]+=|$)", row["settings"]))


def _lines(rows: list[Row], x: str, series: str, heading: str, caption: str) -> Picture:
    """A panel per variant, and in it a line per value of `series`."""
    kinds = list(dict.fromkeys((row["detector"], row["variant"]) for row in rows))
    size = (5.5, 3.0) if len(kinds) == 1 else (2.8, 2.2)
    figure, axes = panels(len(kinds), 3, size)
    lines: dict[str, Any] = {}
    for axis, (detector, variant) in zip(axes, kinds, strict=True):
        for place, name in enumerate(column(rows, series)):
            own = where(rows, detector=detector, variant=variant, **{series: name})
            at, value, low, high = (
                np.array([row[key] for row in own], float) for key in (x, "value", "low", "high")
            )
            colour, style = group_colour(name, place), ".-" if len(own) < 15 else "-"
            (lines[name],) = axis.plot(at, value, style, color=colour, linewidth=1.2)
            axis.fill_between(at, low, high, color=colour, alpha=0.15, linewidth=0)
        axis.set(title=title(detector, variant), xlabel=x, ylim=(0, None))
        if min(float(row[x]) for row in rows) > 0:
            axis.set_xscale("log")
            axis.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axis.xaxis.set_major_formatter("{x:g}")
            axis.minorticks_off()
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=min(len(lines), 5))
    return picture(figure, heading, f"{caption} {_BANDS}")


def _transfer(rows: list[Row]) -> Picture:
    blocks, severities = column(rows, "variant"), column(rows, "trained_on")
    figure, axes = panels(len(blocks), 3)
    for axis, block in zip(axes, blocks, strict=True):
        shares = np.full((len(severities),) * 2, np.nan)
        for row in where(rows, variant=block):
            shares[severities.index(row["trained_on"]), severities.index(row["severity"])] = row[
                "value"
            ]
        share_grid(axis, shares, severities, severities)
        axis.set(title=block, xlabel="tested on", ylabel="trained on")
    caption = "A detector's accuracy, as the mean over families, on another severity's second half."
    return picture(figure, "Level 4: transfer between severities", caption)
