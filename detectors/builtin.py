"""The detectors that come with biaszoo, in the order of their levels. None imports JAX."""

from biaszoo.detectors import activation, output, space, weights

DETECTORS = {
    detector.name: detector
    for detector in (
        output.DETECTOR,
        space.DETECTOR,
        activation.DETECTOR,
        weights.DETECTOR,
    )
}

CALIBRATED_TESTS = (
    "A 'centred' test compares how well each group's classes are told apart with what unbiased "
    "models give. A 'learned' one weighs answers or layers as biased models suggest."
)


def title(detector: str, variant: str) -> str:
    """As in `2 space, all points`. A user's detector has only its name."""
    if detector not in DETECTORS:
        return detector
    return f"{DETECTORS[detector].level} {detector}, {variant.replace('_', ' ')}"
