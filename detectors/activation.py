"""Level 3, ActivationBias: a model answers more strongly to the groups that it knows well."""

from collections.abc import Sequence
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from detectors.finding import Curve, Finding, largest_gap
from detectors.images import Images


def peak_activations(maps: Sequence[Array]) -> Array:
    """Equations 7 and 8: each image's largest spatial mean among a layer's feature maps.

    From whole maps, [images, height, width, filters] per layer, to [layers, images].
    """
    return jnp.stack([layer.mean((1, 2), dtype=jnp.float32).max(-1) for layer in maps])


def activation_findings(peaks: NDArray[np.float32], images: Images) -> dict[str, Finding]:
    """Equations 9 and 10 at the last convolution."""
    finding = largest_gap(peaks[-1], images, "mann_whitney")
    return {"last_layer": replace(finding, curve=Curve("by_layer", images.group_means(peaks)))}
