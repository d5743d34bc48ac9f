"""The families that a sweep file asks for, checked against the images."""

from dataclasses import replace

from jobs.sweep.spec import MOST_MODELS, Counts, ListedFamily, Sweep, check_range
from jobs.sweep.typed import options, refusal
from pipeline.data.dataset import HALVES, Dataset
from pipeline.data.sampler import can_supply, most_images
from pipeline.errors import InputError
from pipeline.store.plans import UNBIASED, Cohort, Family

_SLACK = 0.011  # so that 0.33 can stand for a third
_MOST_IMAGES_SEEN = 100_000_000


def wanted_cohorts(sweep: Sweep, dataset: Dataset) -> list[Cohort]:
    """Every family on each half of the images, from its first replicate."""
    cohorts: list[Cohort] = []
    families: list[Family] = []
    available = [dataset.counts(part) for part in range(len(HALVES))]
    for key, listed in _listed(sweep, dataset.group_names):
        family = _resolved(key, listed, sweep, dataset.group_names)
        _check_distinct(key, family, families)
        families.append(family)
        counts, shares = listed.models or sweep.population.models, list(family.shares.values())
        for half, supply in zip(HALVES, available, strict=True):
            count = getattr(counts, half)
            check_range(
                f"{key if listed.models else 'population.models'}: {half}", count, 0, MOST_MODELS
            )
            if count and not can_supply(supply, shares, family.images):
                raise InputError(
                    f"{'training' if listed.images is None else key}.images: {family.images:,} is "
                    f"too many for the family {family.name}, which takes {family.share:.0%} from "
                    f"one group. The {half} half can supply {most_images(supply, shares):,}."
                )
            cohorts += [Cohort(family, half, 0, count)] if count else []
    check_range("population (its number of models)", sum(map(len, cohorts)), 1, MOST_MODELS)
    return cohorts


def _listed(sweep: Sweep, groups: tuple[str, ...]) -> list[tuple[str, ListedFamily]]:
    """The shorthands written out, each family with the key that it came from."""
    population, even, listed = sweep.population, 1 / len(groups), []
    unbiased = population.unbiased
    if unbiased or (unbiased is None and (population.severities or not population.families)):
        family = ListedFamily(UNBIASED, dict.fromkeys(groups, even))
        counts = unbiased if isinstance(unbiased, Counts) else None
        listed.append(("population.unbiased", replace(family, models=counts)))
    for severity, share in population.severities.items():
        key = f"population.severities.{severity}"
        if len(groups) == 1:
            raise InputError(f"{key}: a bias needs two groups or more, and the data has one.")
        if not even < share <= 1:
            raise refusal(key, share, f"the favoured group's share: above {even:.3g}, at most 1")
        for group in groups:
            shares = {**dict.fromkeys(groups, (1 - share) / (len(groups) - 1)), group: share}
            listed.append((key, ListedFamily(f"{severity}-{group}", shares, severity)))
    return listed + [(f"population.families[{i}]", f) for i, f in enumerate(population.families)]


def _resolved(key: str, listed: ListedFamily, sweep: Sweep, groups: tuple[str, ...]) -> Family:
    for group, share in listed.shares.items():
        if group not in groups:
            raise InputError(f"{key}.shares: there is no group {group!r}. {options(group, groups)}")
        check_range(f"{key}.shares.{group}", share, 0, 1)
    total = sum(listed.shares.values())
    if abs(total - 1) > _SLACK:
        raise InputError(f"{key}.shares: they add up to {total:.4g}, and must add up to 1.")
    shares = {group: round(listed.shares.get(group, 0) / total, 12) for group in groups}

    training = sweep.training
    images = training.images if listed.images is None else listed.images
    source = "training" if listed.images is None else key
    check_range(
        f"{source}.images", images, training.batch_size, _MOST_IMAGES_SEEN // training.epochs
    )
    is_even = max(shares.values()) - min(shares.values()) <= _SLACK
    severity = listed.severity or (
        UNBIASED if is_even and images == training.images else listed.name
    )
    if severity == UNBIASED and not is_even:
        raise InputError(f"{key}: only a family with equal shares can be called {UNBIASED}.")
    return Family(listed.name, severity, shares, images)


def _check_distinct(key: str, family: Family, others: list[Family]) -> None:
    for other in others:
        if other.name == family.name:
            raise InputError(f"{key}: two families are named {family.name}.")
        if (other.shares, other.images) == (family.shares, family.images):
            raise InputError(
                f"{key}: {family.name} has the shares and images of {other.name}, so they would be "
                "the same models. Keep one of them."
            )
