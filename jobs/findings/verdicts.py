"""One test over a population: its threshold from the first half, its results on the second."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from biaszoo.arrays import Floats
from biaszoo.detectors.detector import Curve
from biaszoo.detectors.statistics.calibration import PoolShares, judge
from biaszoo.detectors.statistics.finding import Findings
from biaszoo.detectors.statistics.intervals import auroc, mean_of, share_of
from biaszoo.jobs.findings.model_table import ModelTable, distinct
from biaszoo.jobs.findings.tables import Source, Tables
from biaszoo.pipeline.store.plans import UNBIASED


@dataclass(frozen=True)
class Recorder:
    """Adds findings to a sweep's tables. Each method takes one test's, a row for each model."""

    tables: Tables
    false_positive_rate: float
    fair: set[str]  # the severities whose models have no bias
    groups: tuple[str, ...]
    classes: tuple[str, ...]
    pools: PoolShares = field(default_factory=PoolShares)

    def metrics(self, models: ModelTable) -> dict[str, str]:
        """For each severity on the second half, what its share of flagged models is called."""
        return {
            severity: "false_positive_rate" if severity in self.fair else "recall"
            for severity in models.second_half
        }

    def add_verdicts(
        self, source: Source, findings: Findings, models: ModelTable, most: float = 1
    ) -> None:
        tables, metrics = self.tables, self.metrics(models)
        rate, unbiased, tested = (
            self.false_positive_rate,
            models.sets_thresholds,
            models.second_half,
        )
        verdicts = judge(findings, unbiased, tested, rate, most, self.pools.of(findings))
        if verdicts:
            tables.add_result(source, UNBIASED, "threshold", verdicts.threshold)
        favoured, other = np.array([*self.groups, None])[findings.pair.T]
        tables.add_scores(
            source,
            model_id=models.model_id,
            statistic=findings.statistic,
            p_value=pa.array(findings.p_value, from_pandas=True),
            group_a=favoured,
            group_b=other,
            favoured=favoured,
            **({"flagged": verdicts.flagged} if verdicts else {}),
        )
        for severity, own in tested.items():
            mean = mean_of(findings.statistic[own], findings.resampled[own], most)
            tables.add_result(source, severity, "statistic", mean)
            if verdicts:
                tables.add_result(source, severity, metrics[severity], verdicts.rates[severity])
            if (named := own & favoured.astype(bool) & models.favoured.astype(bool)).any():
                right = favoured[named] == models.favoured[named]
                tables.add_result(source, severity, "names_favoured", share_of(right))
        self.add_auroc(source, findings.statistic, models)

    def add_auroc(self, source: Source, statistic: Floats, models: ModelTable) -> None:
        """Each biased severity against the unbiased one, on the second half."""
        unbiased = statistic[models.tested(UNBIASED)]
        for severity in self.metrics(models):
            if len(unbiased) and severity not in {UNBIASED, *self.fair}:
                area = auroc(statistic[models.tested(severity)], unbiased)
                self.tables.add_result(source, severity, "auroc", area)

    def add_curves(self, source: Source, points: Floats, models: ModelTable, curve: Curve) -> None:
        """Each family's mean per group, over both halves, from [models, groups, points]."""
        ticks = curve.names(self.classes, points.shape[-1])
        for family in distinct(models.family):
            own = points[models.family == family]
            for (group, point), first in np.ndenumerate(own[0]):
                if not np.isnan(first):
                    mean = mean_of(own[:, group, point], most=curve.most)
                    place = curve.name, self.groups[group], ticks[point]
                    self.tables.add_point(source, family, *place, mean)
