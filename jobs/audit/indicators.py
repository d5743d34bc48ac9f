"""Levels 2 and 3 for one model, under the groups' names and with intervals."""

from collections.abc import Mapping
from dataclasses import asdict

from detectors.finding import Finding
from detectors.verdicts import Z
from jobs.audit.comparison import Comparison
from jobs.audit.findings import Effect, Indicator


def indicator(findings: Mapping[str, Finding], comparison: Comparison) -> Indicator:
    groups = comparison.groups
    variants = {variant: _effect(finding, groups) for variant, finding in findings.items()}
    first = next(iter(findings))
    curve = findings[first].curve
    return Indicator(
        **asdict(variants[first]),
        variants=variants,
        curve=dict(zip(groups, curve.points.tolist(), strict=True)) if curve else {},
        images=len(comparison.sampled),
        notes=comparison.notes,
    )


def _effect(finding: Finding, groups: list[str]) -> Effect:
    """The bootstrap overstates a largest gap, so only its spread is used."""
    value, reach = finding.statistic, Z * float(finding.resampled.std(ddof=1))
    favoured, other = (groups[group] for group in finding.pair) if finding.pair else (None, None)
    low, high = max(0.0, value - reach), min(1.0, value + reach)
    return Effect(value, low, high, finding.p_value, favoured, other)
