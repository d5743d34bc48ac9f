"""Level 4 over a population: one detector per severity, beside its two chance controls."""

from collections.abc import Iterator
from functools import partial

import jax
import numpy as np
from numpy.typing import NDArray

from detectors.verdicts import Estimate, balanced_accuracy, share_of
from detectors.weights import WeightDetector, shuffled
from jobs.evaluation.contests import Contest
from jobs.evaluation.tables import Roster, Source, Tables
from jobs.execution.bench import Bench
from jobs.execution.workers import Unit, Workers
from jobs.sweep.experiment import Experiment, digest, seed_of
from pipeline.models.networks import build_network, initial_variables
from pipeline.models.tensors import flattened, is_filter_bank
from pipeline.store.plans import UNBIASED, Shard
from pipeline.store.shards import open_parquet, read_tensors, tensor_shapes
from pipeline.store.store import SweepFolder
from pipeline.training.trainer import seed_keys

Filters = list[NDArray[np.float16]]  # half the memory, and ample for a detector
Answer = tuple[int, str | None, NDArray[np.float32]]  # the contest, the control, test probabilities

_CONTROLS = ("shuffled_labels", "untrained")
_INITIALISED_AT_ONCE = 256


def study_weights(
    workers: Workers,
    folder: SweepFolder,
    shards: list[Shard],
    contests: list[Contest],
    tables: Tables,
) -> None:
    def units() -> Iterator[Unit[Answer]]:
        for number, contest in enumerate(contests):
            filters = _stored_filters(folder, shards, contest.models)
            for control in (None, *_CONTROLS):
                yield partial(
                    _fit, number, contest, control, [] if control == "untrained" else filters
                )

    total = sum(len(contest.models) for contest in contests) * (1 + len(_CONTROLS))
    answers = {
        (number, control): p for number, control, p in workers.run(units(), "level 4", total)
    }
    for number, contest in enumerate(contests):
        for control in (None, *_CONTROLS):
            _record(contest, control, answers[number, control], tables)


def _stored_filters(folder: SweepFolder, shards: list[Shard], models: Roster) -> Filters:
    with folder.reading(shards[0].name) as file:
        shapes = tensor_shapes(open_parquet(file).schema_arrow)
    names = sorted(filter(is_filter_bank, shapes))
    filters = [np.empty((len(models), *shapes[name]), np.float16) for name in names]
    families = set(models.family)
    for shard in shards:
        if any(cohort.family.name in families for cohort in shard.cohorts):
            with folder.reading(shard.name) as file:
                places = models.places(open_parquet(file).read(["model_id"])[0].to_pylist())
                tensors = read_tensors(file, names)
            for layer, tensor in zip(filters, tensors.values(), strict=True):
                layer[places[places >= 0]] = _halved(tensor[places >= 0])
    return filters


def _halved(tensor: NDArray[np.float32]) -> NDArray[np.float16]:
    most = np.finfo(np.float16).max
    return tensor.clip(-most, most).astype(np.float16)


def _untrained_filters(experiment: Experiment, models: Roster) -> Filters:
    network = build_network(experiment.sweep.architecture, experiment.classes)

    def filters(key: jax.Array) -> list[jax.Array]:
        tensors = flattened(initial_variables(network, experiment.dataset.image_shape, key))
        return [
            tensors[name].astype(np.float16) for name in sorted(filter(is_filter_bank, tensors))
        ]

    keys = seed_keys(np.array([seed_of(model_id) for model_id in models.model_id], np.uint64))
    return list(map(np.asarray, jax.lax.map(filters, keys, batch_size=_INITIALISED_AT_ONCE)))


def _fit(
    number: int, contest: Contest, control: str | None, filters: Filters, bench: Bench
) -> Answer:
    experiment, models = bench.experiment, contest.models
    settings = experiment.sweep.evaluation
    seed = int(digest([experiment.sweep.seed, contest.severity]), 16) % 2**31
    first_half = int(np.sum(models.partition == "train"))
    labels = contest.labels[:first_half]
    with bench.turn:
        filters = filters or _untrained_filters(experiment, models)
        detector = WeightDetector(
            [layer[:first_half] for layer in filters],
            shuffled(labels, seed) if control == "shuffled_labels" else labels,
            settings.detector_width,
            settings.detector_epochs,
            seed,
        )
        probabilities = detector.probabilities([layer[first_half:] for layer in filters])
    bench.advance(len(models))
    return number, control, probabilities


def _record(
    contest: Contest, control: str | None, probabilities: NDArray[np.float32], tables: Tables
) -> None:
    severity, classes = contest.severity, list(contest.classes)
    settings = f"trained_on={severity}" + (f",control={control}" if control else "")
    source, tested = Source("weights", "dxd+max", settings), contest.models.partition == "test"
    truth, predicted = contest.labels[tested], probabilities.argmax(1)
    tables.add_result(source, severity, "accuracy", balanced_accuracy(truth, predicted))
    if control:
        return
    tables.add_result(
        source, severity, "chance", Estimate(1 / len(classes), None, None, len(truth))
    )
    for actual, family in enumerate(classes):
        for guess, name in enumerate(classes):
            share = share_of(predicted[truth == actual] == guess)
            tables.add_point(source, family, "confusion", name, "", share)

    scores = {"model_id": contest.models.model_id[tested], "statistic": probabilities.max(1)}
    if UNBIASED in classes:
        fair = classes.index(UNBIASED)
        flagged = predicted != fair
        scores |= {"statistic": 1 - probabilities[:, fair], "flagged": flagged}
        tables.add_result(source, severity, "recall", share_of(flagged[truth != fair]))
        tables.add_result(source, UNBIASED, "false_positive_rate", share_of(flagged[truth == fair]))
    favoured = np.array(list(contest.classes.values()), object)[predicted]
    tables.add_scores(source, **scores, favoured=favoured)
