"""A sharper test for levels 2 and 3: a model's features vary more within the group it knows best.

The paper's level 3 reads one feature map of one layer. This reads them all.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from detectors.arrays import Floats
from detectors.finding import Finding
from detectors.images import Images

_POWER = 1.5  # of a standard deviation: at 2 a few strong features decide, at 1 the noise of weak


def spread_finding(layers: Sequence[NDArray[np.float32]], images: Images) -> Finding:
    """How far the other groups' spread falls short of the widest one's, as a share of it.

    Each layer is [images, features]. Layers and the other groups count by their geometric means.
    """
    spreads = np.mean([_log_spread(layer, images) for layer in layers], 0)
    lead = (spreads.max(1) - spreads.mean(1)) * images.group_count / (images.group_count - 1)
    shortfall = -np.expm1(-lead)
    pair = (int(spreads[0].argmax()), int(spreads[0].argmin())) if np.ptp(spreads[0]) else None
    return Finding(float(shortfall[0]), shortfall[1:], pair=pair)


def _log_spread(features: NDArray[np.float32], images: Images) -> Floats:
    """[1 + resamples, groups]."""
    centred = features - features[0].astype(float)  # a constant feature then has no spread at all
    means, squares = images.resampled_means(centred), images.resampled_means(centred**2)
    total = (np.maximum(squares - means**2, 0) ** (_POWER / 2)).sum(-1)
    return np.asarray(np.log(np.maximum(total, np.finfo(float).tiny)) / _POWER)
