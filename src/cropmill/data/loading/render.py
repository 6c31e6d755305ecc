"""The steps that bring a photo to the batch's size, run on one image at a time by the decoding threads."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from cropmill.augment.execute import Executor
from cropmill.augment.kernels.geometry import warp
from cropmill.augment.pipeline import is_uniform, only_moves
from cropmill.augment.plan import Plan, Step
from cropmill.augment.random import Array
from cropmill.augment.window import Interpolation, Window
from cropmill.data.decoding.photos import Box, Patch, Photos
from cropmill.data.decoding.pixels import image_of, words_of
from cropmill.data.decoding.resizing import resize, resize_part, shrink_for

# Resizing all of an image to keep a part is the fastest way, until the part is smaller than this share.
LEAST_KEPT = 1 / 4


def host_steps(plan: Plan) -> int:
    """How many of the plan's steps come before the images are batched: each resize, and all while sizes differ."""
    leading = (isinstance(step, Window) for step in takewhile(only_moves, plan.steps))
    count = next((number for number, is_window in enumerate(leading, 1) if is_window), 0)
    for number, step in enumerate(plan.steps, 1):
        if not is_uniform(step.source) or (isinstance(step, Window) and step.resizes):
            count = max(count, number)
    return count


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

    def _own_steps(self, row: int) -> tuple[Step | None, list[tuple[Step | Window, list[_Look]]]]:
        """A warp that comes first and is then cropped, if there is one, and the sample's other steps."""
        steps = [(step, looks) for step, looks in self._steps if isinstance(step, Window) or step.active[row]]
        match steps:
            case [(Step() as first, _), (Window(), looks), *_] if first.kernel is warp:
                if looks[row].box[2:] != looks[row].resized or looks[row].box != (0, 0, *self._sizes[row]):
                    return first, steps[1:]
        return None, steps

    def _need(self, row: int) -> tuple[Box, int]:
        """The box of the photo to decode, and how much smaller it may be decoded."""
        turn, steps = self._own_steps(row)
        if not (steps and isinstance(steps[0][0], Window)):
            return (0, 0, self._sizes[row][0], self._sizes[row][1]), 1
        look = steps[0][1][row]
        if turn:
            return _warp_source(turn.params[0][row], look.box, self._sizes[row]), 1
        return look.box, shrink_for((look.height, look.width), look.resized)

    def _finish(self, patch: Patch, box: Box, row: int, out: Array) -> Array:
        turn, steps = self._own_steps(row)
        if turn:
            patch = _warped_box(turn, row, Patch(patch.cut(box), *box[:2]), steps[0][1][row])
        match steps:
            case [(Window() as window, looks)] if patch.scale == 1 and looks[row].view == (0, 0, *looks[row].resized):
                look = looks[row]  # the usual case: the flip rides on the copy that makes the crop contiguous
                return resize(look.flipped(patch.cut(look.box)), look.resized, window.interpolation, out)
            case [] | [(Step(), _), *_]:
                patch = Patch(patch.cut(box))
        for step, looks in steps:
            if isinstance(step, Window):
                patch = Patch(self._look(step, looks[row], patch, row))
            else:
                patch = Patch(self._run(step, patch.words, row))
        return patch.words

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


def _warp_source(matrix: Array, box: Box, size: Sequence[int]) -> Box:
    """The part of an image, at least one pixel, that `box` of its warped copy shows."""
    top, left, bottom, right = box
    corners = (matrix @ [[left, right, left, right], [top, top, bottom, bottom], [1, 1, 1, 1]])[::-1].astype(int)
    first = np.clip(corners.min(1) - 1, 0, np.subtract(size, 1))
    last = np.clip(corners.max(1) + 2, first + 1, size)
    return int(first[0]), int(first[1]), int(last[0]), int(last[1])


def _warped_box(step: Step, row: int, source: Patch, look: _Look) -> Patch:
    """Only the part of the warped image that `look` takes. For one image, Pillow is faster than the kernel."""
    matrix = step.params[0][row].copy()
    matrix[:, 2] = matrix @ [look.left, look.top, 1] - [source.left, source.top]
    sampling = Image.Resampling.BILINEAR if step.options["bilinear"] else Image.Resampling.NEAREST
    warped = image_of(source.words).transform(
        (look.width, look.height), Image.Transform.AFFINE, matrix.ravel().tolist(), sampling, 1, step.options["fill"]
    )
    return Patch(words_of(warped), look.top, look.left)
