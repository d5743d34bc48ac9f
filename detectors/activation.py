"""Level 3, ActivationBias: a model answers more strongly to the groups that it knows well."""

from collections.abc import Sequence
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from detectors.finding import Curve, Finding, largest_gap
from detectors.images import Images


def peak_activations(means: Sequence[Array]) -> Array:
    """Equation 8: each image's largest spatial mean among a layer's feature maps.

    From equation 7's means, [images, filters] per layer, to [images, layers].
    """
    return jnp.stack([layer.max(-1) for layer in means], -1)


def activation_findings(peaks: NDArray[np.float32], images: Images) -> dict[str, Finding]:
    """Equations 9 and 10 at the last convolution."""
    finding = largest_gap(peaks[:, -1], images, "mann_whitney")
    return {
        "last_layer": replace(finding, curve=Curve("by_layer", images.resampled_means(peaks)[0]))
    }
