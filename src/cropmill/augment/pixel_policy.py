"""How an image file becomes upright 8-bit RGB. A model carries its policy, so that it always sees the same pixels."""

from dataclasses import dataclass
from typing import Literal

ValueRange = tuple[float, float] | Literal["full"]


@dataclass(frozen=True)
class PixelPolicy:
    """None means that no image has needed that choice yet."""

    exif: bool = True  # turn images as their EXIF or XMP orientation says
    # The values that become black and white in images of more than 8 bits. "full" is 0 to 65535, or 0 to 1 for floats.
    value_range: ValueRange | None = None
    background: int | None = None  # the gray level under transparent pixels
