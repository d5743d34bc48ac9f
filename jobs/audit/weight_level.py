"""Level 4 for one model: what a sweep's fitted detectors make of its weights."""

from jobs.audit.findings import WeightReading
from jobs.evaluation.saved_detectors import SavedDetector, saved_detectors
from jobs.predictions.findings import Interval
from pipeline.store.findings import read_findings
from pipeline.store.shards import Tensors
from pipeline.store.store import SweepFolder


def read_weights(folder: SweepFolder, tensors: Tensors) -> list[WeightReading] | str:
    """Or why that cannot be done."""
    if not folder.findings_inputs():
        return f"The sweep {folder.name} is not finished. Run it again to resume it."
    if not (detectors := saved_detectors(folder)):
        return f"The sweep {folder.name} has no level-4 detector. Run it with `weights` among them."
    results = {
        (row["variant"], row["settings"], row["metric"]): Interval(
            row["value"], row["low"], row["high"], row["n"]
        )
        for row in read_findings(folder, "results").to_pylist()
        if row["detector"] == "weights"
    }
    batch = {column: tensor[None] for column, tensor in tensors.items()}

    def reading(detector: SavedDetector) -> WeightReading:
        (answer,) = detector.probabilities(batch)
        named = list(detector.classes)[answer.argmax()]
        source = detector.block, f"trained_on={detector.severity}"
        return WeightReading(
            severity=detector.severity,
            variant=detector.block,
            named=named,
            favoured=detector.classes[named],
            probabilities=dict(zip(detector.classes, answer.tolist(), strict=True)),
            accuracy=results.get((*source, "accuracy")),
            false_positive_rate=results.get((*source, "false_positive_rate")),
        )

    return list(map(reading, detectors))
