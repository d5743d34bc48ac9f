"""All that a reference sweep adds to an audit."""

from typing import NamedTuple

from jobs.audit.comparison import Comparison
from jobs.audit.findings import Reference, WeightReading
from jobs.audit.levels import Findings
from jobs.audit.matching import Mismatch, matched_tensors
from jobs.audit.readings import Values
from jobs.audit.reference import FEWEST_MODELS, chosen_models, judged, score_models, sets_thresholds
from jobs.audit.sample import Sample
from jobs.audit.subjects import FileSubject, StoredSubject, Subject
from jobs.audit.weight_level import read_weights
from jobs.predictions.names import key, listed
from pipeline.models.blueprint import Blueprint
from pipeline.store.store import Store, SweepFolder
from pipeline.store.zoo import zoo_of


class Measured(NamedTuple):
    """The audit so far."""

    subject: Subject
    sample: Sample
    comparison: Comparison
    scores: Values  # of all the sample's images
    findings: Findings
    neighbours: int


class Added(NamedTuple):
    reference: Reference
    weights: list[WeightReading] | str  # or why level 4 was not run
    notes: list[str]


def against_reference(store: Store, folder: SweepFolder, most: int, measured: Measured) -> Added:
    blueprint, name = Blueprint.from_recipe(folder.recipe()), folder.name
    subject, sample, comparison, scores, findings, neighbours = measured
    weights: list[WeightReading] | str
    try:
        classes = comparison.classes
        tensors = matched_tensors(subject, classes, blueprint, sample.pixels, scores)
    except Mismatch as mismatch:
        weights = f"The model's architecture is not that of {name}: {mismatch}."
        same, obstacle = False, weights
    else:
        weights, same, obstacle = read_weights(folder, tensors), True, ""
        if isinstance(subject, FileSubject) and subject.reads_other_layers:
            obstacle = f"The layers named are not those that the models of {name} are read at."

    def unjudged(count: int, why: str) -> Added:
        return Added(Reference(name, same, False, count, [], None), weights, [why])

    known = set(map(key, blueprint.classes))
    if strangers := [label for label in sample.labels[1] if key(label) not in known]:
        return unjudged(0, f"The models of {name} have no class {listed(strangers)}: none is run.")
    audited = subject.model.id if isinstance(subject, StoredSubject) else ""
    zoo = zoo_of(store, [folder])
    rows, models = chosen_models(zoo, folder, most, audited), []
    if (count := sum(map(sets_thresholds, rows))) >= FEWEST_MODELS:
        chosen = zoo.select(model_id=[row["model_id"] for row in rows])
        models = score_models(chosen, sample, comparison, neighbours)
        count = sum(sets_thresholds(model.row) for model in models)
    if count < FEWEST_MODELS:
        source = "--reference-models allows" if count == most else f"{name} has"
        return unjudged(
            count,
            f"A threshold for 5% false positives takes {FEWEST_MODELS} other unbiased first-half "
            f"models that work on these images, and {source} {count}. So it flags nothing.",
        )

    notes = [f"{obstacle} So that sweep's thresholds are evidence only."] if obstacle else []
    notes += _cautions(folder, measured, decides=not obstacle)
    if failed := len(rows) - len(models):
        notes.append(f"Models of {name} left out for constant or infinite values: {failed}.")
    reference = Reference(name, same, not obstacle, count, *judged(findings, models))
    return Added(reference, weights, notes)


def _cautions(folder: SweepFolder, measured: Measured, decides: bool) -> list[str]:
    name, recipe, subject, notes = folder.name, folder.recipe(), measured.subject, []
    if isinstance(subject, StoredSubject) and subject.sweep.recipe() == recipe:
        if (subject.sweep.name, subject.model.metadata["partition"]) == (name, "train"):
            notes.append("The model is of the first half, so level 4's detectors may know it.")
    elif decides:
        notes.append(
            f"The thresholds of {name} hold for models that were trained as its own were. "
            "Other images, epochs or a learning rate can move a fair model past them."
        )
    groups = recipe["data"]["groups"]
    if set(map(key, groups)) != set(map(key, measured.comparison.groups)):
        notes.append(f"The unbiased models of {name} are even in its own groups: {listed(groups)}.")
    return notes
