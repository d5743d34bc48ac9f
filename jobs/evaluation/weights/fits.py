"""Fits level-4 networks, window by window, and keeps each in the store by what made it."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from biaszoo.arrays import Values
from biaszoo.detectors.weights.blocks import BLOCKS, DetectorSpec
from biaszoo.detectors.weights.controls import shuffled
from biaszoo.detectors.weights.learner import Learner
from biaszoo.jobs.evaluation.weights.index import detector_file
from biaszoo.jobs.evaluation.weights.saved import detector_bytes, read_detector
from biaszoo.jobs.evaluation.weights.views import ProbeView
from biaszoo.jobs.evaluation.weights.windows import Feed, Runner, Unit, Window, Windows
from biaszoo.jobs.findings.model_table import distinct
from biaszoo.jobs.findings.tasks import ClassificationTask, Examples
from biaszoo.pipeline.recipes import digest
from biaszoo.pipeline.store.store import SweepFolder
from biaszoo.pipeline.store.write_behind import write_behind

Control = Literal["shuffled_labels", "untrained"]

_METHOD = 1  # raise when fitting changes, so that stored networks are fitted again
_PASSES = 3  # over models that fill several windows


@dataclass(frozen=True)
class Fit:
    task: ClassificationTask
    block: str
    width: int
    epochs: int
    seed: int
    feed: Feed
    control: Control | None = None
    per_class: int | None = None  # fewer models than the task has
    squared: bool = False  # its loss

    @property
    def spec(self) -> DetectorSpec:
        return DetectorSpec(self.block, len(self.task.classes), self.width)

    @cached_property
    def examples(self) -> Examples:
        found = self.task.train
        if self.per_class:
            found = found[found.ranks() < self.per_class]
        if self.control == "shuffled_labels":
            return Examples(found.models, shuffled(found.labels, self.seed))
        return found

    def key(self, folder: SweepFolder) -> str:
        models = self.examples.models
        shards = [folder.shard_hash(shard) for shard in distinct(models.shard)]
        taught = [list(models.model_id), self.examples.labels.tolist(), shards]
        if isinstance(self.feed.view, ProbeView):
            taught.append([self.feed.view.key])
        role = ["squared", BLOCKS[self.block].most_flagging_steps] if self.squared else self.control
        return digest([_METHOD, asdict(self.spec), self.epochs, self.seed, role, taught])


def fit_all(
    fits: dict[str, Fit], folder: SweepFolder, windows: Windows, run: Runner
) -> dict[str, bytes]:
    """Stores each as it is done, and gives their files' content. Both are by key."""

    def unit(key: str) -> Unit:
        fit, examples = fits[key], fits[key].examples
        cut = windows.cut(fit.feed, fit.task.train if not fit.per_class else examples)
        parts = [(windows.of(fit.feed, examples.models, r), examples.labels[r]) for r in cut]
        start = partial(
            Learner.start,
            fit.spec,
            models=len(examples),
            epochs=fit.epochs,
            seed=fit.seed,
            squared=fit.squared,
        )
        return partial(_learn, key, start, parts * (_PASSES if len(cut) > 1 else 1)), len(examples)

    saved, models = {}, sum(len(fit.examples) for fit in fits.values())
    with write_behind() as writes:
        for key, content in run(map(unit, fits), "level 4, fitting", models) if fits else ():
            saved[key] = content
            publish = partial(folder.files.publish, detector_file(key), content)
            writes.add(key, len(content), publish)
    return saved


def _learn(
    key: str, start: Callable[..., Learner], parts: list[tuple[Window, NDArray[np.intp]]]
) -> tuple[str, bytes]:
    """`parts` are windows with their models' labels, in the order in which they are learnt."""
    learner = None
    for done, (window, labels) in enumerate(parts):
        inputs = window.gather()
        learner = (learner or start(inputs)).partial_fit(inputs, labels, len(parts) - done)
    assert learner
    return key, detector_bytes(learner.detector)


def logits_of(
    tests: list[tuple[Fit, ClassificationTask]],
    saved: dict[Fit, bytes],
    windows: Windows,
    run: Runner,
) -> list[Values]:
    """What each fit says of a task's `judged` models: [models, the fit's classes]."""
    alike: dict[tuple[ClassificationTask, Feed], list[int]] = {}
    for number, (fit, task) in enumerate(tests):
        alike.setdefault((task, fit.feed), []).append(number)

    def units() -> Iterator[Unit]:
        for (task, feed), numbers in alike.items():
            own = {number: saved[tests[number][0]] for number in numbers}
            for rows in windows.cut(feed, task.judged):
                window = windows.of(feed, task.judged.models, rows)
                yield partial(_answer, own, window, rows), len(rows)

    found = [np.empty((len(task.judged), fit.spec.classes), np.float32) for fit, task in tests]
    for rows, answers in run(units(), "level 4, testing", sum(len(t.judged) for t, _ in alike)):
        for number, answer in answers.items():
            found[number][rows] = answer
    return found


def _answer(
    saved: dict[int, bytes], window: Window, rows: NDArray[np.intp]
) -> tuple[NDArray[np.intp], dict[int, Values]]:
    inputs = window.gather()
    return rows, {n: read_detector(content).logits(inputs) for n, content in saved.items()}
