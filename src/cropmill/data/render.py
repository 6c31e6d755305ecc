"""The steps that bring a photo to the batch's size, run on one image at a time by the decoding threads."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cropmill.augment.execute import Executor
from cropmill.augment.kernels.geometry import warp
from cropmill.augment.pipeline import is_uniform, only_moves
from cropmill.augment.plan import Plan, Step
from cropmill.augment.random import Array
from cropmill.augment.window import Interpolation, Window
from cropmill.data.photos import Box, Patch, Photos
from cropmill.data.pixels import image_of, words_of

# JPEG's scaled decoding must leave at least this much for the antialiased resize, or the result would differ
# from Pillow's by more than a level.
HEADROOM = 2
SHRINKS = (8, 4, 2)
# Resizing all of an image to keep a part is the fastest way, until the part is smaller than this share.
LEAST_KEPT = 1 / 4
# What torch.nn.functional.interpolate calls, with antialiasing. Unlike it, these can write into the batch.
_RESIZERS: dict[str, Any] = {
    "nearest": torch.ops.aten._upsample_nearest_exact2d.out,
    "bilinear": partial(torch.ops.aten._upsample_bilinear2d_aa.out, align_corners=False),
    "bicubic": partial(torch.ops.aten._upsample_bicubic2d_aa.out, align_corners=False),
}


def host_steps(plan: Plan) -> int:
    """How many of the plan's steps come before the images are batched: each resize, and all while sizes differ."""
    leading = (isinstance(step, Window) for step in takewhile(only_moves, plan.steps))
    count = next((number for number, is_window in enumerate(leading, 1) if is_window), 0)
    for number, step in enumerate(plan.steps, 1):
        if not is_uniform(step.source) or (isinstance(step, Window) and step.resizes):
            count = max(count, number)
    return count


def shrink_for(extent: Sequence[int], resized: Sequence[int]) -> int:
    room = min(extent[0] / resized[0], extent[1] / resized[1])
    return next((shrink for shrink in SHRINKS if room >= HEADROOM * shrink), 1)


def _as_batch(words: Array) -> Tensor:
    """Contiguous words as channels-last uint8 (1, 4, height, width). torch's own views would each give up the GIL."""
    return torch.from_numpy(np.ndarray((1, *words.shape, 4), np.uint8, words.data).transpose(0, 3, 1, 2))


def resize(words: Array, size: tuple[int, int], interpolation: Interpolation, out: Array | None = None) -> Array:
    """The result may be written into `out`, which is contiguous."""
    if words.shape == size:
        return words
    if abs(words.strides[0]) < abs(words.strides[1]) and min(words.shape) > 1:  # turned by EXIF
        return resize(words.T, (size[1], size[0]), interpolation).T
    out = np.empty(size, np.int32) if out is None else out
    _RESIZERS[interpolation](_as_batch(np.ascontiguousarray(words)), size, out=_as_batch(out))
    return out


def resize_part(words: Array, part: Sequence[float], size: tuple[int, int], interpolation: Interpolation) -> Array:
    """Resize a box whose edges lie between pixels, which only Pillow can."""
    top, left, bottom, right = part
    box = (left, top, min(right, words.shape[1]), min(bottom, words.shape[0]))
    return words_of(image_of(words).resize((size[1], size[0]), Image.Resampling[interpolation.upper()], box))


class _Look(NamedTuple):
    """One sample's row of a Window, as plain numbers."""

    top: int
    left: int
    height: int
    width: int
    resized_height: int
    resized_width: int
    view_top: int
    view_left: int
    view_height: int
    view_width: int
    upside_down: int
    mirrored: int

    @property
    def box(self) -> Box:
        return self.top, self.left, self.top + self.height, self.left + self.width

    @property
    def resized(self) -> tuple[int, int]:
        return self.resized_height, self.resized_width

    @property
    def view(self) -> Box:
        return self.view_top, self.view_left, self.view_top + self.view_height, self.view_left + self.view_width

    @property
    def pads(self) -> bool:
        top, left, bottom, right = self.view
        return top < 0 or left < 0 or bottom > self.resized_height or right > self.resized_width

    def flipped(self, words: Array) -> Array:
        return words[:: -1 if self.upside_down else 1, :: -1 if self.mirrored else 1]


def _looks(window: Window) -> list[_Look]:
    corner, extent, resized, offset = window.corner, window.extent, window.resized, window.offset
    # With no resize and no padding, the view is all that needs to be read.
    plain = ((extent == resized) & (offset >= 0) & (offset + window.size <= resized)).all(1, keepdims=True)
    corner, offset = corner + offset * plain, offset * ~plain
    extent, resized = np.where(plain, window.size, extent), np.where(plain, window.size, resized)
    return list(map(_Look._make, np.hstack([corner, extent, resized, offset, window.size, window.flip]).tolist()))


class Renderer:
    """Runs `steps` on single samples of one plan."""

    def __init__(self, steps: Sequence[Step | Window], sizes: Array, executor: Executor) -> None:
        self._steps = [(step, _looks(step) if isinstance(step, Window) else []) for step in steps]
        self._sizes, self._executor = sizes.tolist(), executor

    def render(self, photos: Photos, index: int, rows: Sequence[int], out: Array) -> None:
        """Write the samples `rows`, which are views of one photo, into `out`. They share a decode."""
        needs = {row: self._need(row) for row in rows}
        for shrink in {shrink for _, shrink in needs.values()}:
            boxes = {row: box for row, (box, own) in needs.items() if own == shrink}
            tops, lefts, bottoms, rights = zip(*boxes.values(), strict=True)
            patch = photos.read(index, (min(tops), min(lefts), max(bottoms), max(rights)), shrink)
            for row, box in boxes.items():
                own = out[row]
                if (words := self._finish(patch, box, row, own)) is not own:
                    own[:] = words

    def _own_steps(self, row: int) -> list[tuple[Step | Window, list[_Look]]]:
        return [(step, looks) for step, looks in self._steps if isinstance(step, Window) or step.active[row]]

    def _need(self, row: int) -> tuple[Box, int]:
        height, width = self._sizes[row]
        match self._own_steps(row):
            case [(Window(), looks), *_]:
                look = looks[row]
                return look.box, shrink_for((look.height, look.width), look.resized)
            case [(Step(kernel=kernel, params=[matrices]), _), (Window(), looks), *_] if kernel is warp:
                top, left, bottom, right = looks[row].box
                xs, ys = matrices[row] @ [[left, right, left, right], [top, top, bottom, bottom], [1, 1, 1, 1]]
                top, left = min(max(int(ys.min()) - 1, 0), height - 1), min(max(int(xs.min()) - 1, 0), width - 1)
                bottom, right = (
                    min(max(int(ys.max()) + 2, top + 1), height),
                    min(max(int(xs.max()) + 2, left + 1), width),
                )
                return (top, left, bottom, right), 1
        return (0, 0, height, width), 1

    def _finish(self, patch: Patch, box: Box, row: int, out: Array) -> Array:
        steps = self._own_steps(row)
        match steps:
            case [(Window() as window, looks)] if patch.scale == 1 and looks[row].view == (0, 0, *looks[row].resized):
                # The usual case. The flip rides on the copy that makes the crop contiguous.
                look = looks[row]
                return resize(look.flipped(patch.cut(box)), look.resized, window.interpolation, out)
            case [(Step(kernel=kernel) as turn, _), (Window(), looks), *_] if kernel is warp:
                patch, steps = self._warp_box(turn, patch.cut(box), box, looks[row], row), steps[1:]
            case [(Window(), _), *_]:
                pass
            case _:
                patch = Patch(patch.cut(box))
        for step, looks in steps:
            patch = Patch(
                self._look(step, looks[row], patch, row)
                if isinstance(step, Window)
                else self._run(step, patch.words, row)
            )
        return patch.words

    @staticmethod
    def _warp_box(step: Step, words: Array, source: Box, look: _Look, row: int) -> Patch:
        """Only the part of the warped image that the next window looks at. For one image, Pillow beats the kernel."""
        matrix = step.params[0][row].copy()
        matrix[:, 2] = matrix @ [look.left, look.top, 1] - [source[1], source[0]]
        sampling = Image.Resampling.BILINEAR if step.options["bilinear"] else Image.Resampling.NEAREST
        size, fill = (look.width, look.height), step.options["fill"]
        warped = image_of(words).transform(
            size, Image.Transform.AFFINE, matrix.ravel().tolist(), sampling, fillcolor=fill
        )
        return Patch(words_of(warped), look.top, look.left)

    def _look(self, window: Window, look: _Look, patch: Patch, row: int) -> Array:
        pads = look.pads
        kept = (0, 0, *look.resized) if pads else look.view
        words = _resized_box(patch, look, kept, window.interpolation)
        if pads:
            unresized = replace(window, source=window.resized, corner=0 * window.corner, extent=window.resized)
            return self._run(unresized, words, row)
        return look.flipped(words)

    def _run(self, step: Step | Window, words: Array, row: int) -> Array:
        batch = torch.from_numpy(np.array(words[None], order="C"))
        return self._executor.words(self._executor.run([step], batch, slice(row, row + 1)))[0].numpy()


def _resized_box(patch: Patch, look: _Look, kept: Box, interpolation: Interpolation) -> Array:
    """The part `kept` of the look's box, as resized."""
    top, left, bottom, right = kept
    size = (bottom - top, right - left)
    if patch.scale == 1 and size[0] * size[1] >= LEAST_KEPT * look.resized_height * look.resized_width:
        return resize(patch.cut(look.box), look.resized, interpolation)[top:bottom, left:right]
    start = (np.array([look.top, look.left]) - [patch.top, patch.left]) / patch.scale
    extent = np.array([look.height, look.width]) / patch.scale
    first, last = np.floor(start).astype(int), np.ceil(start + extent).astype(int)
    part = start - first + np.reshape(kept, (2, 2)) * extent / look.resized
    return resize_part(patch.words[first[0] : last[0], first[1] : last[1]], part.ravel().tolist(), size, interpolation)
