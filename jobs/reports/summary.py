"""A sweep's findings, arranged for the terminal and for the report."""

from dataclasses import dataclass, field
from typing import Any

from jobs.reports.text import aligned, percent
from pipeline.errors import InputError
from pipeline.store.findings import read_findings
from pipeline.store.plans import UNBIASED
from pipeline.store.store import SweepFolder

Row = dict[str, Any]
Grid = list[list[str]]  # the first row is the header

LEVELS = {"output": 1, "space": 2, "activation": 3, "weights": 4}


def where(rows: list[Row], **wanted: Any) -> list[Row]:
    return [row for row in rows if wanted.items() <= row.items()]


def column(rows: list[Row], name: str) -> list[Any]:
    """Its distinct values, in order."""
    return list(dict.fromkeys(row[name] for row in rows))


def title(detector: str, variant: str) -> str:
    return f"{LEVELS[detector]} {detector}, {variant.replace('_', ' ')}"


def _rate(rows: list[Row]) -> str:
    return percent(rows[0]["value"], rows[0]["low"], rows[0]["high"]) if rows else ""


@dataclass(frozen=True)
class Summary:
    name: str
    frozen: Row = field(repr=False)
    inputs: Row = field(repr=False)
    results: list[Row] = field(repr=False)
    folder: SweepFolder = field(repr=False)

    @classmethod
    def read(cls, folder: SweepFolder) -> "Summary":
        frozen, inputs = folder.frozen(), folder.findings_inputs()
        if not frozen or not inputs:
            raise InputError(
                f"the sweep {folder.name!r} is not finished. Run it again to resume it."
            )
        return cls(
            folder.name, frozen, inputs, read_findings(folder, "results").to_pylist(), folder
        )

    @property
    def severities(self) -> list[str]:
        """The biased ones."""
        names = column(where(self.results, detector="population"), "severity")
        return [name for name in names if name != UNBIASED]

    def census(self) -> Grid:
        grid = [["severity", "models", "collapsed", "diverged", "accuracy of the rest"]]
        rows = where(self.results, detector="population")
        for severity in column(rows, "severity"):
            own = where(rows, severity=severity)
            counts = {row["metric"]: f"{row['value']:,.0f}" for row in own}
            accuracy = _rate(where(own, metric="accuracy"))
            grid.append(
                [severity, f"{own[0]['n']:,}", counts["collapsed"], counts["diverged"], accuracy]
            )
        return grid

    def verdicts(self) -> Grid:
        grid = [["level", *(f"caught at {name}" for name in self.severities), "false positives"]]
        rates = [row for row in self.results if row["metric"] in ("recall", "false_positive_rate")]
        for detector, variant in dict.fromkeys((row["detector"], row["variant"]) for row in rates):
            own = where(rates, detector=detector, variant=variant)
            caught = [_rate(where(own, severity=name)) for name in self.severities]
            # Level 4 has a detector, and so a false-positive rate, for each severity.
            wrong = sorted(where(own, severity=UNBIASED), key=lambda row: -row["value"])
            grid.append(
                [title(detector, variant), *caught, "up to " * (len(wrong) > 1) + _rate(wrong)]
            )
        return grid if rates else []

    def controls(self) -> Grid:
        grid = [["level 4 at", "named rightly", "untrained", "shuffled labels", "chance"]]
        for severity in column(where(self.results, metric="chance"), "severity"):
            own = where(self.results, detector="weights", severity=severity)
            accuracies = [
                _rate(where(own, metric="accuracy", settings=f"trained_on={severity}{control}"))
                for control in ("", ",control=untrained", ",control=shuffled_labels")
            ]
            grid.append([severity, *accuracies, _rate(where(own, metric="chance"))])
        return grid if len(grid) > 1 else []

    def cautions(self) -> list[str]:
        """What could not be judged, and what should not be trusted."""
        found, detectors = [], self.inputs["detectors"]
        if set(detectors) - {"weights"} and not where(self.results, metric="threshold"):
            from detectors.verdicts import models_needed

            rate = self.inputs["evaluation"]["false_positive_rate"]
            found.append(
                f"Levels 1 to 3 flag nothing: a threshold for {100 * rate:g}% false positives "
                f"needs at least {models_needed(rate)} sound unbiased models on the first half."
            )
        for severity in self.severities if "weights" in detectors else []:
            own = where(self.results, detector="weights", severity=severity)
            if not own:
                found.append(
                    f"Level 4 was not run at {severity}: it needs two families with sound models "
                    "on both halves."
                )
            for row in where(own, metric="accuracy"):
                _, _, control = row["settings"].partition(",control=")
                if control and row["low"] > where(own, metric="chance")[0]["value"]:
                    found.append(
                        f"Level 4's {control.replace('_', ' ')} control is above chance at "
                        f"{severity}. One in 40 is by luck; else the detector has found a leak."
                    )
        return found

    def __str__(self) -> str:
        parts = [
            aligned(grid) for grid in (self.census(), self.verdicts(), self.controls()) if grid
        ]
        if self.verdicts():
            parts.append(
                "Detectors are scored on the second half's models; 95% intervals in brackets."
            )
        return "\n\n".join(parts + self.cautions())
