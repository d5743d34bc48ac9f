"""What a report says of families: their bias, which are drawn, and how their groups stand."""

from statistics import fmean

from biaszoo.jobs.findings.tables import Row, column, where
from biaszoo.pipeline.data.biases.builtin import BIASES
from biaszoo.pipeline.store.plans import UNBIASED, Family

_MOST_FAMILIES = 24  # drawn; all are in `profiles`


def bias_text(cohorts: list[Row]) -> str:
    """Each kind of bias that has severities, with their values."""
    kinds: dict[str, dict[str, None]] = {}
    for family in (Family.from_dict(cohort["family"]) for cohort in cohorts):
        if BIASES[family.bias].severity and not family.is_even:
            kinds.setdefault(family.bias, {})[f"{family.severity} {family.share:g}"] = None
    return "; ".join(
        f"{kind}, where a severity is {BIASES[kind].severity}: {', '.join(values)}"
        for kind, values in kinds.items()
    )


def drawn_families(profiles: list[Row]) -> list[str]:
    return sorted(column(profiles, "family"), key=lambda name: name == UNBIASED)[-_MOST_FAMILIES:]


def standing(profiles: list[Row], families: list[str], favoured: dict[str, str | None]) -> str:
    """A sentence on where the favoured group lies among the groups. Empty if none is favoured."""
    highest = lowest = counted = 0
    for family in families:
        rows = where(profiles, family=family)
        means = {
            g: fmean(r["value"] for r in where(rows, series=g)) for g in column(rows, "series")
        }
        if (group := favoured[family]) in means and len(means) > 1:
            own = means.pop(group)
            highest += own > max(means.values())
            lowest += own < min(means.values())
            counted += 1
    if not counted:
        return ""
    return (
        f"On average the favoured group is the highest in {highest} of {counted} biased "
        f"families, and the lowest in {lowest or 'none'}."
    )
