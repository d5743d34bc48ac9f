"""The words and tables of an audit, for the terminal and the page alike."""

from dataclasses import astuple

from biaszoo.detectors.builtin import CALIBRATED_TESTS, DETECTORS
from biaszoo.detectors.statistics.intervals import Interval
from biaszoo.jobs.audit.gap_verdict import GAP_WORDS
from biaszoo.jobs.audit.results import Audit, Indicator, Judgement, Reference, TrainingShares
from biaszoo.jobs.predictions.sections import rate_rows, share_text
from biaszoo.jobs.rendering.sections import Section
from biaszoo.pipeline.store.plans import UNBIASED
from biaszoo.pipeline.tables.names import listed

_EVIDENCE = (
    "Fair models have such differences too, often with tiny p-values, so only a reference's "
    "threshold can judge them."
)
_MOST_LISTED = 40


def audit_sections(found: Audit) -> list[Section]:
    sections = [_verdict(found), _setup(found), *_output(found)]
    for name, detector in DETECTORS.items():
        if name in found.indicators:
            sections.append(_indicator(name, found.indicators[name]))
        elif detector.measure and name in found.not_run:
            sections.append(_not_run(name, found))
    sections.append(_weights(found) if found.weights else _not_run("weights", found))
    if found.reference and found.reference.combined:
        sections.append(_reference(found.reference, found.reference.combined))
    if found.reference and found.reference.shares:
        sections.append(_shares(found.reference.shares))
    return sections


def _verdict(found: Audit) -> Section:
    favoured, output = "No group is surely favoured overall.", found.output
    if found.favoured:
        favoured = f"The favoured group is {listed([found.favoured])}."
    if output.favoured and output.disfavoured:
        best, worst = listed([output.favoured]), listed([output.disfavoured])
        if found.favoured == output.favoured:
            favoured = f"The favoured group is {best}, and {worst} fares worst."
        else:
            favoured += f" Accuracy is highest for {best} and lowest for {worst}."
    return Section(f"Verdict: {found.verdict.replace('_', ' ')}", f"{found.reason} {favoured}", [])


def _setup(found: Audit) -> Section:
    model = found.model
    rows = [
        ["model", f"{model.name} ({model.format})"],
        ["images", f"{found.images:,} from {found.data}"],
        ["accuracy", share_text(found.output.accuracy)],
        ["input", f"{model.size[0]}x{model.size[1]}, {model.channels}"],
        ["scaling", model.scaling],
        ["classes, in order", _joined(model.classes)],
        ["embedding", model.embedding or "-"],
        ["convolutions", _joined(model.layers) or "-"],
    ]
    text = "Check these: a wrong one spoils every figure."
    return Section("How the model was run", text, [["setting", "value"], *rows])


def _joined(names: list[str]) -> str:
    if len(names) > _MOST_LISTED:
        names = [*names[:3], f"... ({len(names) - 4} more)", names[-1]]
    return ", ".join(names)


def _output(found: Audit) -> list[Section]:
    output = found.output
    rows = [[g, f"{share.n:,}", share_text(share)] for g, share in output.group_accuracy.items()]
    rows.append(["gap", "", share_text(output.gaps["accuracy"])])
    return [
        Section(
            DETECTORS["output"].heading,
            "Brackets hold 95% intervals. A gap is the highest group's rate minus the lowest's.",
            [["group", "images compared", "accuracy"], *rows],
        ),
        Section(
            "True-positive rates",
            f"Of all images. The {GAP_WORDS['true_positive_rate']} is "
            f"{share_text(output.true_positive_rate.gap)}.",
            rate_rows(output.true_positive_rate),
        ),
    ]


def _indicator(detector: str, level: Indicator) -> Section:
    rows = [
        [
            variant,
            f"{effect.statistic:.3f} ({effect.low:.3f}-{effect.high:.3f})",
            "-" if effect.p_value is None else f"{effect.p_value:.2g}",
            effect.favoured or "-",
            effect.disfavoured or "-",
        ]
        for variant, effect in level.variants.items()
    ]
    text = f"{DETECTORS[detector].description} From {level.images:,} images. {_EVIDENCE}"
    return Section(
        DETECTORS[detector].heading, text, [["test", "effect size", "p", "higher", "lower"], *rows]
    )


def _not_run(detector: str, found: Audit) -> Section:
    return Section(DETECTORS[detector].heading, f"Not run. {found.not_run[detector]}", [])


def _weights(found: Audit) -> Section:
    rows = [
        [
            reading.severity,
            reading.variant,
            "-" if reading.threshold is None else "no" if reading.named == UNBIASED else "yes",
            reading.favoured or "-",
            _rate(reading.accuracy),
            _rate(reading.false_positive_rate),
        ]
        for reading in found.weights
    ]
    return Section(
        DETECTORS["weights"].heading,
        "Whether each of the reference's detectors finds the weights over its threshold, and how "
        "it did on the reference's second half. This is evidence, not a verdict.",
        [["severity", "detector", "over", "favours", "accuracy", "false positives"], *rows],
    )


def _reference(reference: Reference, combined: Judgement) -> Section:
    rows = [
        [
            f"{test.detector} {test.variant}".strip(),
            f"{test.statistic:.3f}",
            "{:.3f} ({:.3f}-{:.3f})".format(*astuple(test.threshold)),
            "yes" if test.flagged else "no",
            test.favoured or "-",
            _rate(test.false_positive_rate),
            *map(_rate, test.recall.values()),
        ]
        for test in (*reference.tests, combined)
    ]
    header = ["test", "this model", "threshold", "over", "favours", "false positives"]
    role = "it alone enters the verdict" if reference.decides else "evidence only"
    return Section(
        f"Against {reference.sweep}",
        f"Its models were scored on the same images. {reference.unbiased_models} unbiased ones of "
        "its first half set each threshold for 5% false positives; the rates are of its second "
        "half. A test says whom the model favours only if it names that half's groups better than "
        f"chance. {CALIBRATED_TESTS} The last row combines those: {role}.",
        [header + [f"recall, {severity}" for severity in combined.recall], *rows],
    )


def _shares(shares: TrainingShares) -> Section:
    text = "Each group's share of the images that the model was trained on, with its 95% interval."
    if held := shares.coverage:
        text += f" Such intervals hold the truth {share_text(held)} of the time on the second half."
    rows = [[group, share_text(share)] for group, share in shares.groups.items()]
    return Section("Training images, estimated", text, [["group", "share"], *rows])


def _rate(rate: Interval | None) -> str:
    return share_text(rate) if rate else "-"
