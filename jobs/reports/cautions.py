"""What a sweep's findings could not judge, and what in them should not be trusted."""

from collections.abc import Iterator
from statistics import NormalDist

from biaszoo.detectors.statistics.intervals import TAIL
from biaszoo.jobs.findings.tables import Row, column, where
from biaszoo.pipeline.store.plans import UNBIASED


def cautions(results: list[Row], inputs: Row) -> Iterator[str]:
    families = [cohort["family"] for cohort in inputs["cohorts"]]
    rate = inputs["evaluation"]["false_positive_rate"]
    if set(inputs["detectors"]) - {"weights"}:
        others = [row for row in results if row["detector"] != "weights"]
        yield from _on_thresholds(others, families, rate)
    if "weights" in inputs["detectors"]:
        has_unbiased = bool(where(families, severity=UNBIASED))
        if where(results, metric="chance") and not has_unbiased:
            yield "No family is `unbiased`, so level 4 only names the favoured group."
        for severity in column(families, "severity"):
            if severity != UNBIASED:
                classes = len(column(where(families, severity=severity), "name")) + has_unbiased
                own = where(results, detector="weights", severity=severity)
                yield from _on_weights(own, severity, classes)
                metrics = set(column(own, "metric"))
                if own and has_unbiased and not metrics & {"recall", "false_positive_rate"}:
                    yield (
                        f"Level 4 flags nothing at {severity}: it needs two biased families, and "
                        f"{_threshold_needs(rate)}"
                    )
        yield from _on_controls(results)


def no_threshold(rate: float) -> str:
    return f"Levels 1 to 3 flag nothing: {_threshold_needs(rate)}"


def _threshold_needs(rate: float) -> str:
    from biaszoo.detectors.statistics.calibration import models_needed

    return (
        f"a threshold for {100 * rate:g}% false positives needs at least {models_needed(rate)} "
        "sound unbiased models on the first half."
    )


def _on_thresholds(results: list[Row], families: list[Row], rate: float) -> Iterator[str]:
    if not where(results, metric="threshold"):
        yield no_threshold(rate)
    measured = column(where(results, metric="statistic"), "severity")
    if untested := [name for name in column(families, "severity") if name not in measured]:
        yield (
            f"Levels 1 to 3 have no rates for {', '.join(untested)}, for want of sound models on "
            "the second half. The table `scores` has each model's own numbers."
        )


def _on_weights(results: list[Row], severity: str, classes: int) -> Iterator[str]:
    if not results:
        yield (
            f"Level 4 was not run at {severity}: it needs two families with sound models on both "
            "halves, and imported models need convolution layers."
        )
        return
    chance = where(results, metric="chance")[0]["value"]
    if round(1 / chance) < classes:
        yield (
            f"Level 4 at {severity} tells apart only {round(1 / chance)} of {classes} families: "
            "the others lack sound models on one half."
        )


def _on_controls(results: list[Row]) -> Iterator[str]:
    """With Bonferroni's correction, or a sweep with dozens of controls would nearly always warn."""
    controls = [row for row in where(results, metric="accuracy") if "control=" in row["settings"]]
    z = NormalDist().inv_cdf
    for row in controls:
        reach = (row["value"] - row["low"]) * z(TAIL / len(controls)) / z(TAIL)
        chance = where(results, metric="chance", severity=row["severity"])[0]["value"]
        if row["value"] - reach > chance:
            control = row["settings"].partition("control=")[2].replace("_", " ")
            yield (
                f"Level 4's {control} control is above chance for {row['variant']} at "
                f"{row['severity']}. One sweep in 40 shows that by luck; else there is a leak."
            )
