"""What one worker keeps between units of work: the images on its device, and compiled programs."""

import sys
import threading
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cache, cached_property

from jobs.evaluation.scorer import Scorer
from jobs.sweep.experiment import Experiment
from pipeline.training import device
from pipeline.training.settings import Precision
from pipeline.training.trainer import Trainer


class Bench:
    def __init__(self, experiment: Experiment) -> None:
        device.keep_compiled_programs()
        self.experiment = experiment
        self.progress = 0.0  # models worked on so far, parts of models too
        self.leaving = False  # training returns a checkpoint as soon as it can
        self.stopping = False  # all work ends at once
        self.trainer = cache(self._new_trainer)
        self.width_limit = sys.maxsize  # lowered when the device runs out of memory
        # Units take turns on a GPU, so that one samples or writes while another trains.
        self.turn: AbstractContextManager[object] = (
            threading.Lock() if device.on_gpu() else nullcontext()
        )

    def advance(self, models: float) -> None:
        if self.stopping:
            raise CancelledError
        self.progress += models

    def _new_trainer(self, precision: Precision) -> Trainer:
        sweep, dataset = self.experiment.sweep, self.experiment.dataset
        return device.tuned_trainer(
            sweep.architecture,
            replace(sweep.training, precision=precision),
            dataset.pixels,
            dataset.labels,
            self.experiment.classes,
        )

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.experiment)
