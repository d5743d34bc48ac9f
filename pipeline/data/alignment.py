"""Turns, scales and crops a photograph so that a face's landmarks land in standard places."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# ArcFace's places for the eyes, nose and mouth's corners, as shares of the crop's side.
TEMPLATE = np.array([[38.3, 51.7], [73.5, 51.5], [56.0, 71.7], [41.5, 92.4], [70.7, 92.2]]) / 112


def aligned_face(image: Image.Image, landmarks: NDArray[np.float64], side: int) -> Image.Image:
    """What falls outside the photograph is black."""
    # As complex numbers, the least-squares similarity from crop to photograph is a straight line.
    crop, photo = TEMPLATE @ [side, side * 1j], landmarks @ [1, 1j]
    turn = np.vdot(crop - crop.mean(), photo - photo.mean()) / (len(crop) * crop.var())
    shift = photo.mean() - turn * crop.mean()

    # Pillow's warp does not smooth, so a large face is first shrunk by averaging.
    shrink = max(1, round(abs(turn)))
    turn, shift = turn / shrink, shift / shrink
    matrix = turn.real, -turn.imag, shift.real, turn.imag, turn.real, shift.imag
    return image.reduce(shrink).transform(
        (side, side), Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC
    )
