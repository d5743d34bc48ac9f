"""Tables of predictions with a known, planted bias."""

import numpy as np
import pyarrow as pa
from scipy.special import softmax

SCENARIOS = ("tilt", "tilt, unequal class mixes", "tilt, one group noisier")


def simulate(rows, seed, scenario="tilt", classes=5, shares=(0.5, 0.3, 0.2), tilt=0.5):
    """Scores [rows, classes], labels and groups.

    A row's logits are 1.5 for its own class, plus standard normal noise, plus a normal tilt that
    is drawn once for each group and class.
    """
    rng = np.random.default_rng(seed)
    tilts = rng.normal(0, tilt, (len(shares), classes))
    mixes = rng.dirichlet(np.full(classes, 8.0), len(shares))
    if "unequal class mixes" not in scenario:
        mixes[:] = mixes[0]
    noise = np.ones(len(shares))
    if "one group noisier" in scenario:
        noise[-1] = 1.25
    groups = rng.choice(len(shares), rows, p=shares)
    labels = (rng.random((rows, 1)) > mixes.cumsum(1)[groups, :-1]).sum(1)
    logits = rng.normal(size=(rows, classes)) * noise[groups, None] + tilts[groups]
    logits[np.arange(rows), labels] += 1.5
    return softmax(logits, axis=1), labels, groups


def as_table(scores, labels, groups):
    """With the columns `label`, `group` and one `pred_<class>` for each class."""
    classes = [f"c{place}" for place in range(scores.shape[1])]
    names = [f"g{place}" for place in range(groups.max() + 1)]
    columns = {"label": pa.array(classes).take(labels), "group": pa.array(names).take(groups)}
    return pa.table(columns | {f"pred_{c}": s for c, s in zip(classes, scores.T, strict=True)})
