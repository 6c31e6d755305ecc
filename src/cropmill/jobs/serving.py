"""An export's `serving` metadata: all that a few lines of Pillow and NumPy need, as in examples/serve.py."""

from itertools import product
from typing import Any

import numpy as np
from PIL import Image

from cropmill.augment.preprocessing import Preprocessing
from cropmill.augment.random import NoDraw
from cropmill.augment.window import Window
from cropmill.runs.checkpoint import ModelSpec

SIDES = (7, 30, 101, 375, 500, 1333, 9001)  # of the images that a recipe is tried on


def recipe_for(spec: ModelSpec) -> dict[str, Any] | None:
    """None unless the preprocessing is one resize and a crop of the centre."""
    preprocessing, thresholds = spec.preprocessing, spec.thresholds
    geometry, normalisation = _geometry(preprocessing), preprocessing.target.normalisation
    if geometry is None:
        return None
    return geometry | {
        "exif": preprocessing.pixels.exif,
        "mode": "L" if preprocessing.channels == 1 else "RGB",
        "order": normalisation.order,
        "scale": normalisation.scale.tolist(),
        "offset": normalisation.black.tolist(),
        "classes": spec.classes,
        "cutoffs": thresholds and _logits_of(np.array(thresholds)).tolist(),
    }


def _logits_of(probabilities: np.ndarray) -> np.ndarray:
    """Finite, as JSON needs."""
    with np.errstate(divide="ignore"):
        return np.nan_to_num(np.log(probabilities) - np.log1p(-probabilities))


def _geometry(preprocessing: Preprocessing) -> dict[str, Any] | None:
    """Judged by what the ops do and not by their names. Sizes are width and height, as in Pillow."""
    sizes = np.array(list(product(SIDES, repeat=2)))
    pipeline = preprocessing.pipeline(source_channels=preprocessing.channels)
    try:
        (window,) = pipeline.plan(sizes, NoDraw()).steps
    except ValueError:
        return None
    if not isinstance(window, Window) or window.flip.any() or (window.extent != sizes).any():
        return None
    least = window.resized.min(0)
    keeps_shape = bool((window.resized != least).any())
    resized = np.maximum(least, keeps_shape * sizes * least[::-1] // sizes[:, ::-1])
    room = resized - pipeline.size
    if (window.resized != resized).any() or (room < 0).any() or (window.offset != (room / 2).round()).any():
        return None
    return {
        "resize": least[::-1].tolist(),
        "keep_shape": keeps_shape,
        "filter": Image.Resampling[window.interpolation.upper()].value,
        "crop": pipeline.size[::-1],
    }
