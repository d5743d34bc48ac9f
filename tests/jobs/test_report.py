"""A sweep's summary and report."""

from pathlib import Path

import numpy as np
import pytest
from runs import rows, run

import biaszoo
from biaszoo.detectors.statistics.intervals import balanced_accuracy, proportion
from biaszoo.detectors.weights.controls import accuracy_over_families
from biaszoo.jobs.rendering.page import panels
from biaszoo.jobs.reports.cautions import cautions
from biaszoo.jobs.reports.families import standing
from biaszoo.jobs.reports.model_figures import _leave_out_far_values
from biaszoo.jobs.reports.ranking import Ranking


def test_what_cannot_be_judged_is_said(tiny):
    even = {"name": "more", "shares": dict.fromkeys(("red", "green", "blue"), 1 / 3), "images": 128}
    summary = str(run(**{"population.unbiased.test": 0}).summary)
    assert "no rates for unbiased" in summary
    assert "only 3 of 4 families" in summary
    assert "cover the 34 models" in summary
    assert not biaszoo.plan("sweep.yaml").cautions
    (caution,) = biaszoo.plan("sweep.yaml", overrides={"population.unbiased.train": 18}).cautions
    assert "at least 19" in caution
    assert "flagged at more" in str(
        run(detectors=["space"], **{"population.families": [even]}).summary
    )
    assert rows("select severity from results where metric = 'recall' group by 1") == [("strong",)]


def test_the_report_stands_alone_and_keeps_names_as_text(tiny):
    name = "<script>$\\x$"
    run(name="odd", **{"population.severities": {name: 0.9}, "population.unbiased.train": 2})
    page = biaszoo.report("odd", to="out/odd.html", figures="paper").read_text()
    assert "&lt;script&gt;$\\x$" in page
    assert "<script" not in page
    assert "share, where a severity is the favoured group&#39;s share: &lt;script&gt;" in page
    assert "Level 2, latent space" in page
    assert page.count('src="') == page.count('src="data:image/svg+xml') == 6
    assert page.index("Verdicts") < page.index("<img")
    figures, tables = ({path.stem for path in Path("paper").glob(p)} for p in ("*.svg", "*.csv"))
    assert len(figures) == 6
    assert all(Path(f"paper/{stem}.pdf").read_bytes().startswith(b"%PDF") for stem in figures)
    assert tables == {path.stem for path in Path("paper").glob("*.tex")} > {"models", "shares"}
    assert name in Path("paper/models.csv").read_text()
    assert r"script\textgreater{}\$\textbackslash{}x\$ & 15" in Path("paper/models.tex").read_text()
    with pytest.raises(biaszoo.InputError, match="is a file"):
        biaszoo.report("odd", figures="out/odd.html")


def test_detectors_are_ranked_at_the_hardest_severity():
    def results(detector, **metrics):
        shared = {"detector": detector, "variant": ""}
        return [
            shared | {"metric": metric, "severity": severity} | vars(proportion(value, 100))
            for metric, values in metrics.items()
            for severity, value in values.items()
        ]

    wrong = {"unbiased": 0.04}
    ranking = Ranking(
        results("a", auroc={"I": 1, "IV": 0.6}, recall={"IV": 0.5}, false_positive_rate=wrong)
        + results("b", auroc={"I": 0.9, "IV": 0.8}, recall={"IV": 0.3}, false_positive_rate=wrong),
        ["I", "IV"],
    )
    assert [row[:2] for row in ranking.grid()] == [
        ["detector", "auroc at IV"],
        ["a", "0.60 (0.50-0.69)"],
        ["b", "0.80 (0.71-0.87)"],
    ]
    assert ranking.headline() == (
        "The best detector (a) catches 50% (40-60) of the biased models at IV, and wrongly flags "
        "4% (2-10) of the unbiased ones."
    )


def test_a_useless_detector_does_not_make_a_strong_bias_the_hardest():
    areas = {"good": {"mild": 0.8, "strong": 1}, "useless": {"mild": 0.5, "strong": 0.2}}
    results = [
        {"detector": detector, "variant": "", "metric": "auroc", "severity": name, "value": value}
        for detector, own in areas.items()
        for name, value in own.items()
    ]
    assert Ranking(results, ["mild", "strong"]).hardest == "mild"


def test_one_wild_model_does_not_flatten_its_panel():
    _, (axis,) = panels(1, 1)
    usual = np.linspace(0, 1, 500)
    assert _leave_out_far_values(axis, [usual], []) == 0
    assert _leave_out_far_values(axis, [usual, np.array([300.0])], [{"high": 1.5}]) == 1
    assert axis.get_ylim()[1] == 3


def test_a_caption_says_when_the_favoured_group_trails():
    profiles = [
        {"family": family, "series": group, "value": value}
        for family in "xyz"
        for group, value in (("x", 0.2), ("y", 0.5), ("z", 0.5))
    ]
    caption = standing(profiles, [*"xyz"], {"x": "x", "y": "y", "z": None})
    assert "highest in 0 of 2 biased families, and the lowest in 1" in caption


def leaks(*intervals, control="untrained"):
    shared = {"detector": "weights", "variant": "mlp", "severity": "I"}
    rows = [shared | {"metric": "chance", "value": 0.25, "settings": ""}] + [
        shared | {"metric": "accuracy", "settings": f"trained_on=I,control={control}"} | vars(each)
        for each in intervals
    ]
    inputs = {"cohorts": [], "detectors": ["weights"], "evaluation": {"false_positive_rate": 0.05}}
    return len([text for text in cautions(rows, inputs) if "leak" in text])


def test_a_control_warns_of_a_leak_and_not_of_luck_among_many():
    chance, lucky, leaky = (proportion(value, 400) for value in (0.25, 0.3, 0.4))
    assert leaks(lucky) == leaks(leaky, *[chance] * 63) == 1
    assert leaks(lucky, *[chance] * 63) == 0


@pytest.mark.parametrize("likeness", [0.2, 1, 5])
def test_families_that_look_alike_raise_no_alarm_and_a_leak_does(likeness):
    """A meaningless detector leans each family to some answer. A leak leans it to the right one."""
    rng, truth = np.random.default_rng(0), np.arange(4).repeat(600)

    def alarms(interval, leak):
        leanings = likeness * (rng.normal(size=(200, 4, 4)) + leak * np.eye(4))
        guesses = ((each[truth] + rng.normal(size=(2400, 4))).argmax(1) for each in leanings)
        return np.mean([leaks(interval(truth, g), control="shuffled_labels") for g in guesses])

    assert alarms(balanced_accuracy, leak=0) > 0.15  # with models as the observations
    assert alarms(accuracy_over_families, leak=0) <= 0.04
    assert alarms(accuracy_over_families, leak=8) > 0.95
