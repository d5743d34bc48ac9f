"""Plans: which model goes into which shard, fixed before any of them trains."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any

UNBIASED = "unbiased"
_SHARD_BYTES = 2**25
_SHARD_MODELS = 256


def largest_shard(model_bytes: int) -> int:
    """In models."""
    return max(1, min(_SHARD_MODELS, _SHARD_BYTES // model_bytes))


@dataclass(frozen=True)
class Family:
    """Models that see the groups in the same shares."""

    name: str
    severity: str
    shares: dict[str, float]
    images: int

    @property
    def favoured(self) -> str | None:
        """The one group with the largest share, if there is one."""
        top = [group for group, share in self.shares.items() if share == self.share]
        return top[0] if len(top) == 1 and self.severity != UNBIASED else None

    @property
    def is_even(self) -> bool:
        return self.share - min(self.shares.values()) <= 0.011  # 0.33 can stand for a third

    @property
    def share(self) -> float:
        return max(self.shares.values())


@dataclass(frozen=True)
class Cohort:
    """The replicates from `start` up to `stop` of one family, on one half of the images."""

    family: Family
    partition: str
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class Shard:
    plan: int
    index: int
    cohorts: tuple[Cohort, ...]

    @property
    def name(self) -> str:
        return f"{self.plan:04}-{self.index:05}"

    def __len__(self) -> int:
        return sum(map(len, self.cohorts))


@dataclass(frozen=True)
class Plan:
    """Its cohorts, laid end to end, are cut every `shard_size` models."""

    number: int
    shard_size: int
    cohorts: tuple[Cohort, ...]

    def shards(self) -> list[Shard]:
        pieces: dict[int, list[Cohort]] = {}
        offsets = accumulate(map(len, self.cohorts), initial=0)
        for cohort, offset in zip(self.cohorts, offsets, strict=False):
            start = cohort.start
            while start < cohort.stop:
                index, filled = divmod(offset + start - cohort.start, self.shard_size)
                stop = min(cohort.stop, start + self.shard_size - filled)
                pieces.setdefault(index, []).append(
                    Cohort(cohort.family, cohort.partition, start, stop)
                )
                start = stop
        return [Shard(self.number, i, tuple(piece)) for i, piece in pieces.items()]

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Plan":
        cohorts = [Cohort(**{**c, "family": Family(**c["family"])}) for c in fields["cohorts"]]
        return cls(fields["number"], fields["shard_size"], tuple(cohorts))
