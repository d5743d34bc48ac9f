"""All that a reference sweep adds to an audit."""

from typing import NamedTuple

from jobs.audit.comparison import Comparison
from jobs.audit.findings import Reference, WeightReading
from jobs.audit.levels import Findings
from jobs.audit.matching import Mismatch, matched_tensors
from jobs.audit.readings import Values
from jobs.audit.reference import FEWEST_MODELS, chosen_models, judged, score_models, sets_thresholds
from jobs.audit.sample import Sample
from jobs.audit.stored import StoredSweep
from jobs.audit.subjects import StoredSubject, Subject
from jobs.audit.weight_level import read_weights
from jobs.predictions.names import key, listed
from pipeline.store.store import SweepFolder


class Added(NamedTuple):
    reference: Reference
    weights: list[WeightReading] | str  # or why level 4 was not run
    notes: list[str]


def against_reference(
    folder: SweepFolder,
    most: int,
    subject: Subject,
    sample: Sample,
    comparison: Comparison,
    scores: Values,
    findings: Findings,
    neighbours: int,
) -> Added:
    sweep, name, notes = StoredSweep(folder), folder.name, []
    weights: list[WeightReading] | str
    try:
        tensors = matched_tensors(
            subject, comparison.classes, sweep.blueprint, sample.pixels, scores
        )
    except Mismatch as mismatch:
        same, weights = False, f"The model's architecture is not that of {name}: {mismatch}."
        notes.append(f"{weights} So that sweep's thresholds are evidence only, not a verdict.")
    else:
        same, weights = True, read_weights(folder, tensors)
        if not (isinstance(subject, StoredSubject) and subject.sweep.recipe == sweep.recipe):
            notes.append(
                f"The thresholds of {name} hold for models that were trained as its own were. "
                "Other images, epochs or a learning rate can move a fair model past them."
            )
        elif subject.sweep.folder.name == name and subject.row["partition"] == "train":
            notes.append("The model is of the first half, so level 4's detectors may know it.")
    if set(map(key, groups := sweep.recipe["data"]["groups"])) != set(map(key, comparison.groups)):
        notes.append(f"The unbiased models of {name} are even in its own groups: {listed(groups)}.")

    audited = subject.row["model_id"] if isinstance(subject, StoredSubject) else ""
    rows = chosen_models(sweep, most, audited)
    if (count := sum(map(sets_thresholds, rows))) >= FEWEST_MODELS:
        models = score_models(sweep, rows, sample, comparison, neighbours)
        if failed := len(rows) - len(models):
            notes.append(f"{failed} models of {name} give constant or infinite values: left out.")
        if (count := sum(sets_thresholds(model.row) for model in models)) >= FEWEST_MODELS:
            return Added(Reference(name, same, count, *judged(findings, models)), weights, notes)
    notes.append(
        f"A threshold for 5% false positives takes {FEWEST_MODELS} other unbiased first-half "
        f"models, and {name} has {count}. So it flags nothing."
    )
    return Added(Reference(name, same, count, [], None), weights, notes)
