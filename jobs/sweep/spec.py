"""The sweep file: its keys, their defaults and their limits. See docs/sweeps.md."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, get_args

from jobs.sweep.evaluation import Evaluation
from jobs.sweep.mitigation_study import MitigationStudy
from jobs.sweep.typed import build, options, parse_yaml, refusal
from pipeline.data.foreign import SAMPLES
from pipeline.data.remote import is_remote
from pipeline.data.sources import Data
from pipeline.errors import InputError
from pipeline.models.architecture import NAMED, Architecture, Stack
from pipeline.store.store import SWEEP_NAME
from pipeline.training.settings import Choice, Training

PRESETS = Path(__file__).parent.parent / "presets"
MOST_MODELS = 10_000_000
_MOST_FILE_BYTES = 1_000_000

Detector = Literal["output", "space", "activation", "weights"]
SweepSource = str | os.PathLike[str]


@dataclass(frozen=True)
class Counts:
    """Models per family, on each half of the images."""

    train: int = 100
    test: int = 100


@dataclass(frozen=True)
class ListedFamily:
    name: str
    shares: dict[str, float]
    severity: str | None = None
    images: int | None = None
    models: Counts | None = None


@dataclass(frozen=True)
class Population:
    severities: dict[str, float] = field(default_factory=dict)
    models: Counts = field(default_factory=Counts)
    unbiased: Counts | bool | None = None
    families: tuple[ListedFamily, ...] = ()
    pooled: bool = False


@dataclass(frozen=True)
class Sweep:
    name: str
    seed: int = 0
    data: Data = field(default_factory=Data)
    model: str | Stack = "mnist-cnn"
    training: Training = field(default_factory=Training)
    population: Population = field(default_factory=Population)
    detectors: tuple[Detector, ...] = get_args(Detector)
    evaluation: Evaluation = field(default_factory=Evaluation)
    mitigation: MitigationStudy | None = None

    @property
    def architecture(self) -> Architecture:
        return NAMED[self.model] if isinstance(self.model, str) else self.model

    @property
    def architecture_name(self) -> str:
        return self.model if isinstance(self.model, str) else "custom"


def load_sweep(source: SweepSource, overrides: Mapping[str, Any] | None = None) -> Sweep:
    """From a file or a preset's name. `overrides` maps dotted keys to their new values."""
    path, overrides = _locate(source), overrides or {}
    if path.stat().st_size > _MOST_FILE_BYTES:
        raise InputError(f"{path} is over {_MOST_FILE_BYTES:,} bytes: it is not a sweep file.")
    content = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold keys and values, such as `name: my-sweep`.")
    content = {"name": path.stem, **content}
    for key, value in overrides.items():
        content = _overridden(content, key.split("."), value)
    sweep: Sweep = build(Sweep, content)
    check_sweep(sweep)
    return _with_paths_from(path.parent, sweep, overrides)


def _with_paths_from(folder: Path, sweep: Sweep, overrides: Mapping[str, Any]) -> Sweep:
    """Relative paths start from the sweep file's folder, unless they are overrides."""

    def in_file(key: str) -> bool:
        return not any(f"{key}.".startswith(f"{given}.") for given in overrides)

    data, evaluation, studies = sweep.data, sweep.evaluation, sweep.evaluation.studies
    if data.path and not is_remote(data.path) and in_file("data.path"):
        data = replace(data, path=folder / data.path)
    if studies.out_of_domain not in (None, SAMPLES) and in_file("evaluation.studies.out_of_domain"):
        foreign = folder / Path(str(studies.out_of_domain)).expanduser()
        studies = replace(studies, out_of_domain=str(foreign.absolute()))
        evaluation = replace(evaluation, studies=studies)
    return replace(sweep, data=data, evaluation=evaluation)


def _locate(source: SweepSource) -> Path:
    presets, path = {path.stem: path for path in sorted(PRESETS.glob("*.yaml"))}, Path(source)
    if path.expanduser().is_file():
        return path.expanduser()
    if str(source) in presets:
        return presets[str(source)]
    raise InputError(f"{source} is neither a file nor a preset. {options(str(source), presets)}")


def _overridden(section: Any, keys: list[str], value: Any) -> dict[str, Any]:
    """A copy, since YAML's anchors let two keys share one section."""
    section, (key, *rest) = section if isinstance(section, dict) else {}, keys
    return {**section, key: _overridden(section.get(key), rest, value) if rest else value}


def check_range(key: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise refusal(key, value, f"from {least:,} to {most:,}")


def check_sweep(sweep: Sweep) -> None:
    if not SWEEP_NAME.fullmatch(sweep.name):
        raise refusal("name", sweep.name, "up to 100 letters, digits, dots, dashes and underscores")
    if isinstance(sweep.model, Stack):
        _check_stack(sweep.model)
    elif sweep.model not in NAMED:
        raise InputError(f"model: there is no {sweep.model!r}. {options(sweep.model, NAMED)}")
    _check_training(sweep.training)
    if any(sweep.training.values("dropout")) and not sweep.architecture.dense:
        raise InputError(
            "training.dropout: dropout follows the hidden dense layers, and this model has none."
        )
    population = sweep.population
    if population.pooled and (population.severities or population.families or population.unbiased):
        raise InputError(
            "population.pooled takes the groups as they come, so it cannot go with severities, "
            "families or unbiased."
        )
    for key, *numbers in sweep.evaluation.ranges():
        check_range(f"evaluation.{key}", *numbers)


def _check_training(training: Training) -> None:
    check_range("training.epochs", training.epochs, 1, 10_000)
    check_range("training.batch_size", training.batch_size, 1, 4096)
    for setting in Choice._fields:
        check_range(f"training.{setting} (its length)", len(training.values(setting)), 1, 10_000)
    for rate in training.values("learning_rate"):
        if rate <= 0:
            raise refusal("training.learning_rate", rate, "above 0")
    for rate in training.values("dropout"):
        check_range("training.dropout", rate or 0, 0, 0.99)
    for decay in training.values("weight_decay"):
        check_range("training.weight_decay", decay, 0, 1000)
    kept = training.keep_epochs
    check_range("training.keep_epochs (its length)", len(kept), 0, 100)
    for epoch in kept:
        check_range("training.keep_epochs", epoch, 0, training.epochs)
    if len(set(kept)) < len(kept):
        raise refusal("training.keep_epochs", list(kept), "a list of different epochs")
    check_range("training.validation", training.validation, 0.001, 0.5)
    if training.patience is not None:
        check_range("training.patience", training.patience, 1, 10_000)
    elif training.validation != Training.validation:
        raise InputError("training.validation is for early stopping: set training.patience too.")


def _check_stack(stack: Stack) -> None:
    check_range("model.conv (its length)", len(stack.conv), 1, 16)
    for index, layer in enumerate(stack.conv):
        check_range(f"model.conv[{index}].filters", layer.filters, 1, 1024)
        check_range(f"model.conv[{index}].size", layer.size, 1, 15)
    for index, width in enumerate(stack.dense):
        check_range(f"model.dense[{index}]", width, 1, 8192)
    check_range("model.dropout", stack.dropout, 0, 0.99)
