"""Level 4 over a population: which detectors are fitted and tried, and what is recorded of them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from detectors.verdicts import Estimate, balanced_accuracy, share_of
from detectors.weights import Design
from jobs.evaluation.contests import Contest
from jobs.evaluation.saved_detectors import publish_index
from jobs.evaluation.tables import Source, Tables
from jobs.evaluation.weight_fits import Control, Fit, Runner, fit_missing, probabilities
from jobs.evaluation.weight_windows import Untrained, Windows
from jobs.sweep.evaluation import Evaluation
from jobs.sweep.experiment import digest
from pipeline.store.plans import UNBIASED
from pipeline.store.store import SweepFolder


@dataclass(frozen=True)
class _Trial:
    fit: Fit
    tested_on: Contest
    study: str = ""
    setting: str = ""

    @property
    def is_main(self) -> bool:
        return not self.setting

    @property
    def source(self) -> Source:
        settings = ",".join(filter(None, [f"trained_on={self.fit.contest.severity}", self.setting]))
        return Source("weights", self.fit.design.block, settings, self.study)


def study_weights(
    contests: list[Contest],
    evaluation: Evaluation,
    seed: int,
    untrained: Untrained | None,
    folder: SweepFolder,
    run: Runner,
    tables: Tables,
) -> None:
    controls: list[Control] = ["shuffled_labels", "untrained"] if untrained else ["shuffled_labels"]
    trials = list(_trials(contests, evaluation, seed, controls if evaluation.controls else []))
    keys = {trial.fit: trial.fit.key(folder) for trial in trials}
    windows = Windows(folder, contests[0].train.models.shard[0], untrained)
    fit_missing({key: fit for fit, key in keys.items()}, folder, windows, run)
    answers = probabilities(
        [(keys[t.fit], t.fit, t.tested_on) for t in trials], folder, windows, run
    )
    for trial, answer in zip(trials, answers, strict=True):
        _record(trial, answer, tables)

    main = [trial.fit for trial in trials if trial.is_main]
    main.sort(key=lambda fit: (evaluation.blocks.index(fit.design.block), fit.contest.share))
    offered = [
        {
            "severity": f.contest.severity,
            "block": f.design.block,
            "classes": f.contest.classes,
            "key": keys[f],
        }
        for f in main
    ]
    publish_index(folder, offered, set(keys.values()))


def _trials(
    contests: list[Contest], evaluation: Evaluation, seed: int, controls: list[Control]
) -> Iterator[_Trial]:
    """Those that learn from the same models come together, so that these are read once."""
    studies, mildest = evaluation.studies, min(contests, key=lambda contest: contest.share)
    for contest in contests:
        own_seed = int(digest([seed, contest.severity]), 16) % 2**31
        width, epochs = evaluation.detector_width, evaluation.detector_epochs
        fits = [
            Fit(contest, Design(block, len(contest.classes), width), epochs, own_seed)
            for block in dict.fromkeys(evaluation.blocks)
        ]
        for fit in fits:
            yield _Trial(fit, contest)
            for control in controls:
                yield _Trial(replace(fit, control=control), contest, setting=f"control={control}")
            for other in contests if studies.transfer else ():
                if [*other.classes.values()] == [*contest.classes.values()]:
                    yield _Trial(fit, other, "transfer", f"tested_on={other.severity}")
        sizes = {min(size, contest.train.per_class) for size in studies.learning_curve}
        for size in sorted(sizes) if contest is mildest else ():
            for fit in fits:
                yield _Trial(
                    replace(fit, per_class=size), contest, "learning_curve", f"models={size}"
                )


def _record(trial: _Trial, answer: NDArray[np.float32], tables: Tables) -> None:
    source, contest = trial.source, trial.tested_on
    severity, classes = contest.severity, list(contest.classes)
    truth, predicted = contest.test.labels, answer.argmax(1)
    tables.add_result(source, severity, "accuracy", balanced_accuracy(truth, predicted))
    if trial.fit.control:
        return
    scores = {"model_id": contest.test.models.model_id, "statistic": answer.max(1)}
    if UNBIASED in classes:
        fair = classes.index(UNBIASED)
        flagged = predicted != fair
        scores |= {"statistic": 1 - answer[:, fair], "flagged": flagged}
        tables.add_result(source, severity, "recall", share_of(flagged[truth != fair]))
        tables.add_result(source, UNBIASED, "false_positive_rate", share_of(flagged[truth == fair]))
    if not trial.is_main:
        return
    tables.add_result(
        source, severity, "chance", Estimate(1 / len(classes), None, None, len(truth))
    )
    for actual, family in enumerate(classes):
        for guess, name in enumerate(classes):
            share = share_of(predicted[truth == actual] == guess)
            tables.add_point(source, family, "confusion", name, "", share)
    favoured = np.array(list(contest.classes.values()), object)[predicted]
    tables.add_scores(source, **scores, favoured=favoured)
