"""The words and tables of a fairness or mitigation report, for the terminal and the page alike."""

from biaszoo.detectors.fairness.rates import CONSTRAINTS, RATES
from biaszoo.detectors.statistics.intervals import Interval
from biaszoo.jobs.predictions.results import Change, Fairness, Mitigation, Rates
from biaszoo.jobs.rendering.sections import Section
from biaszoo.jobs.rendering.text import percent
from biaszoo.pipeline.tables.names import listed

STAGES = {
    "given": "as given",
    "calibrated": "calibrated",
    "paper": "the paper's correction",
    "aware": "if it read the group",
    "gap": "fitted on the gap",
}
_HELD = {
    "yes": "held",
    "within_noise": "was passed, but by no more than noise explains",
    "no": "did not hold",
    "inconclusive": "cannot be judged, for the cause in the notes",
}
RATE_WORDS = {
    "true_positive_rate": ("true-positive rate", "a class's rows that were given that class"),
    "false_positive_rate": ("false-positive rate", "the other rows that were given the class"),
    "selection_rate": ("selection rate", "all rows that were given the class, rightly or not"),
}
_MOST_CLASSES_ACROSS = 30


def fairness_sections(found: Fairness) -> list[Section]:
    accuracy = [[g, f"{share.n:,}", share_text(share)] for g, share in found.group_accuracy.items()]
    accuracy += [["all", f"{found.rows:,}", share_text(found.accuracy_interval)]]
    accuracy += [["gap", "", share_text(found.accuracy_gap)]]
    sections = [
        Section("Summary", _summary(found), []),
        Section(
            "Accuracy",
            "Brackets hold 95% intervals. A gap is the highest group's rate minus the lowest's.",
            [["group", "rows", "accuracy"], *accuracy],
        ),
    ]
    for rate in RATES:
        (name, counted), rates = RATE_WORDS[rate], getattr(found, rate)
        text = f"The share of {counted}. The mean gap over classes is {share_text(rates.gap)}."
        sections.append(Section(name.capitalize(), text, rate_rows(rates)))
    return [*sections, causal_section(found), _confusion(found)]


def _summary(found: Fairness) -> str:
    gap = found.true_positive_rate.gap
    sure = "more than noise explains" if gap.sign() else "which is within noise"
    text = f"Accuracy is {found.accuracy:.1%} on {found.rows:,} rows. "
    if found.why_inconclusive:
        text += f"There is no verdict: {found.why_inconclusive} "
    elif gap.value is not None:
        text += f"The mean gap in true-positive rate is {100 * gap.value:.1f} points, {sure}. "
    effects = [row for row in found.causal if row["significant"]]
    if not effects and found.why_inconclusive:
        return text.rstrip()
    if not effects:
        return text + "The causal test finds no score that a group moves."
    most = max(effects, key=lambda row: round(abs(row["estimate"]), 9))
    return text + (
        f"The causal test finds bias in {len(effects)} of {len(found.causal)} comparisons. The "
        f"largest: given the truth, the group {listed([most['group']])} scores "
        f"{abs(most['estimate']):.3f} {'higher' if most['estimate'] > 0 else 'lower'} than "
        f"{listed([found.reference])} for the class {listed([most['class']])}."
    )


def rate_rows(rates: Rates) -> list[list[str]]:
    """With the longer of the two lists downwards."""
    lines = [*rates.by_group.items(), ("gap", rates.gap_by_class)]
    rows = [
        ["group", *rates.gap_by_class],
        *([g, *map(share_text, of.values())] for g, of in lines),
    ]
    if len(rates.by_group) > len(rates.gap_by_class):
        return rows
    rows[0][0] = "class"
    return list(map(list, zip(*rows, strict=True)))


def causal_section(found: Fairness) -> Section:
    forms = {"estimate": "+.4f", "t": ".2f", "p": ".3g", "p_holm": ".3g"}
    rows = [
        [row["class"], row["group"]]
        + ["-" if row[part] is None else format(row[part], form) for part, form in forms.items()]
        + ["biased" * row["significant"]]
        for row in found.causal
    ]
    control = "whether they are of that class" if found.method == "paper" else "their true class"
    return Section(
        "Causal test",
        f"How much higher a group scores for a class than {listed([found.reference])}, "
        f"given {control}. The verdict is at 5%, after Holm's correction.",
        [["class", "group", "estimate", "t", "p", "p (Holm)", "verdict"], *rows],
    )


def _confusion(found: Fairness) -> Section:
    if len(found.classes) > _MOST_CLASSES_ACROSS:
        return Section("Confusion tables", "Too wide to show; --json has them.", [])
    rows = [
        [group, name, *(f"{count:,}" for count in counts)]
        for group, table in found.confusion.items()
        for name, counts in zip(found.classes, table, strict=True)
    ]
    header = ["group", "true class", *found.classes]
    return Section("Confusion tables", "A column for each predicted class.", [header, *rows])


def gap_name(found: Mitigation) -> str:
    rates = " and ".join(RATE_WORDS[rate][0] for rate in CONSTRAINTS[found.constraint])
    of = "mean over classes" if found.only_class is None else f"class {listed([found.only_class])}"
    return f"gap in {rates} ({of})"


def mitigation_sections(found: Mitigation) -> list[Section]:
    stages = [
        [STAGES[n], share_text(s.accuracy), share_text(s.gap), share_text(s.widest_gap)]
        for n, s in found.stages.items()
    ]
    changes = [
        [
            STAGES[name],
            _points(change.accuracy),
            _points(change.gap),
            _points(change.widest_gap),
            _verdict(change),
        ]
        for name, change in found.changes.items()
    ]
    sections = [
        Section(
            "Before and after",
            f"Fitted on {found.fitting_rows:,} rows and judged on {found.held_out_rows:,} others, "
            f"with 95% intervals. The last line is the fit. Shown is the {gap_name(found)}, "
            f"and the widest of any class.{_promises(found)}",
            [["answers", "accuracy", "gap", "widest"], *stages],
        ),
        Section(
            "What the correction changes",
            "In points, on the same held-out rows.",
            [["against", "accuracy", "gap", "widest", "the gap"], *changes],
        ),
    ]
    for name, when in (("given", "before"), (found.method, "after")):
        rows = rate_rows(found.stages[name].true_positive_rate)
        sections.append(Section(f"True-positive rate {when}", "On the held-out rows.", rows))
    if found.curve:
        points = [
            [f"{p.cost:.4f}", *map(percent, (p.accuracy, p.gap, p.widest_gap))] for p in found.curve
        ]
        text = (
            "Ever tighter bounds on every class's gap. The cost is the calibrated accuracy lost on "
            "the fitting rows, which --max-cost limits; below 0 it is a gain."
        )
        header = ["cost", "held-out accuracy", "held-out gap", "widest"]
        sections.append(Section("Accuracy against fairness", text, [header, *points]))
    return sections


def _promises(found: Mitigation) -> str:
    text = " The fit is blind: it reads no group when it is applied." if found.blind else ""
    if found.tolerance_held:
        text += (
            f" On these rows the tolerance of {found.tolerance:g} {_HELD[found.tolerance_held]}."
        )
    return text


def _verdict(change: Change) -> str:
    return ("change is within noise", "widened", "narrowed")[change.gap.sign()]


def share_text(share: Interval) -> str:
    return "-" if share.value is None else percent(share.value, share.low, share.high)


def _points(change: Interval) -> str:
    value, low, high = (100 * (part or 0) for part in (change.value, change.low, change.high))
    return f"{value:+z.1f} ({low:+z.1f} to {high:+z.1f})"
