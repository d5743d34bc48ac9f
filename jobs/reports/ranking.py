"""A sweep's detectors in order of how well they tell biased models from unbiased ones."""

from functools import cached_property
from statistics import fmean

from biaszoo.detectors.builtin import title
from biaszoo.jobs.findings.tables import Row, column, where
from biaszoo.jobs.rendering.text import Grid, percent
from biaszoo.pipeline.store.plans import UNBIASED

_METRICS = ("auroc", "recall", "false_positive_rate")


def rate_text(rows: list[Row]) -> str:
    """The first row's value and interval, as percentages."""
    return percent(rows[0]["value"], rows[0]["low"], rows[0]["high"]) if rows else ""


def auroc_text(rows: list[Row]) -> str:
    return "{value:.2f} ({low:.2f}-{high:.2f})".format(**rows[0]) if rows else ""


def _value(rows: list[Row]) -> float:
    return rows[0]["value"] if rows else 0


class Ranking:
    def __init__(self, results: list[Row], severities: list[str]) -> None:
        self._rows = [row for row in results if row["metric"] in _METRICS]
        self._severities = severities
        self._fair = column(where(results, metric="false_positive_rate"), "severity")

    @cached_property
    def hardest(self) -> str | None:
        """The biased severity that the best detector finds least well; in a tie, all on average."""
        for metric in ("auroc", "recall"):
            rows = [r for r in where(self._rows, metric=metric) if r["severity"] not in self._fair]
            if values := {
                name: [row["value"] for row in where(rows, severity=name)]
                for name in column(rows, "severity")
            }:
                return str(min(values, key=lambda name: (max(values[name]), fmean(values[name]))))
        return None

    @cached_property
    def tests(self) -> dict[tuple[str, str], list[Row]]:
        """Each detector and variant with its rows, best first."""
        names = dict.fromkeys((row["detector"], row["variant"]) for row in self._rows)
        tests = {(d, v): where(self._rows, detector=d, variant=v) for d, v in names}
        return dict(sorted(tests.items(), key=lambda test: self._merit(test[1]), reverse=True))

    def _at_hardest(self, rows: list[Row], metric: str) -> list[Row]:
        return where(rows, severity=self.hardest, metric=metric)

    def _false_positives(self, rows: list[Row]) -> list[Row]:
        """Highest first. Level 4 has a detector, and so a rate, for each severity."""
        own = where(rows, severity=UNBIASED, metric="false_positive_rate")
        return sorted(own, key=lambda row: -row["value"])

    def _false_positive_text(self, rows: list[Row]) -> str:
        wrong = self._false_positives(rows)
        return "up to " * (len(wrong) > 1) + rate_text(wrong)

    def _merit(self, rows: list[Row]) -> tuple[float, float]:
        """Flags come first, since a test with a high AUROC can still catch next to nothing."""
        margin = _value(self._at_hardest(rows, "recall")) - _value(self._false_positives(rows))
        return margin, _value(self._at_hardest(rows, "auroc"))

    def grid(self) -> Grid:
        columns = {"detector": [title(*test) for test in self.tests]}
        tests = self.tests.values()
        columns[f"auroc at {self.hardest}"] = [
            auroc_text(self._at_hardest(rows, "auroc")) for rows in tests
        ]
        for name in self._severities:
            head, metric = ("flagged", _METRICS[2]) if name in self._fair else ("caught", "recall")
            columns[f"{head} at {name}"] = [
                rate_text(where(rows, severity=name, metric=metric)) for rows in tests
            ]
        columns["false positives"] = list(map(self._false_positive_text, tests))
        filled = ([head, *cells] for head, cells in columns.items() if any(cells))
        return [list(row) for row in zip(*filled, strict=True)]

    def headline(self) -> str:
        if not self.hardest:
            return ""
        test, rows = next(iter(self.tests.items()))
        best = f"{'The best detector' if len(self.tests) > 1 else 'The detector'} ({title(*test)})"
        if caught := self._at_hardest(rows, "recall"):
            wrong = self._false_positive_text(rows)
            return f"{best} catches {rate_text(caught)} of the biased models at {self.hardest}" + (
                f", and wrongly flags {wrong} of the unbiased ones." if wrong else "."
            )
        return (
            f"{best} scores a biased model at {self.hardest} above an unbiased one "
            f"{rate_text(self._at_hardest(rows, 'auroc'))} of the time."
        )
