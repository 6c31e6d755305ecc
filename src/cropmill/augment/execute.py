"""Applies a plan's steps to a batch of equally sized images."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from cropmill.augment.buffers import Recycler
from cropmill.augment.engine import Engine
from cropmill.augment.kernels.geometry import resample, window
from cropmill.augment.kernels.overlays import blend_box
from cropmill.augment.kernels.pixels import normalise, quantise
from cropmill.augment.normalisation import Normalisation
from cropmill.augment.plan import Mix, Step
from cropmill.augment.random import Array
from cropmill.augment.window import Window


class Executor:
    """Images pass between steps as words or as normalised floats, and are converted when a step needs the other."""

    def __init__(self, engine: Engine, normalisation: Normalisation) -> None:
        self.engine = engine
        self._channels = normalisation.channels
        self._recycler = Recycler()
        self._constants = {
            "shifts": engine.upload(8 * np.array(normalisation.order, np.int32)),
            "scale": engine.upload(normalisation.scale),
            "black": engine.upload(normalisation.black),
        }

    def run(self, steps: Iterable[Step | Window], images: Tensor, rows: slice = slice(None)) -> Tensor:
        """Apply `steps` to `images`, which are the plan's samples `rows`, and which may be overwritten."""
        for step in steps:
            if isinstance(step, Window):
                images = self._look(step, self.words(images), rows)
            elif step.active[rows].any():
                images = self._apply(step, self.floats(images) if step.floats else self.words(images), rows)
        return images

    def words(self, images: Tensor) -> Tensor:
        return quantise(images, **self._constants) if images.is_floating_point() else images

    def floats(self, images: Tensor) -> Tensor:
        if images.is_floating_point():
            return images
        out = self._empty_floats((len(images), self._channels, *images.shape[1:]))
        for piece in self._pieces(len(images), images):
            self.engine.run(normalise, images[piece], out[piece], **self._constants)
        return out

    def mix(self, mix: Mix, images: Tensor, labels: Tensor, rows: slice, distance: int) -> tuple[Tensor, Tensor]:
        """Blend each image, and its row of class probabilities, with the one `distance` places before it."""
        box, weight = mix.box[rows], mix.weight[rows]
        partners = self.engine.upload((np.arange(len(images)) - distance) % len(images))
        out = self._empty_floats(images.shape)
        for piece in self._pieces(len(images), images):
            other = images.index_select(0, partners[piece])
            out[piece] = self.engine.run(blend_box, images[piece], other, box[piece], weight[piece])
        share = weight * (box[:, 2:] - box[:, :2]).prod(1) / (images.shape[2] * images.shape[3])
        return out, labels.lerp(labels[partners], self.engine.upload(share)[:, None])

    def _apply(self, step: Step, images: Tensor, rows: slice) -> Tensor:
        chosen = np.flatnonzero(step.active[rows])
        for piece in self._pieces(len(chosen), images):
            params: list[Array] = [param[rows][chosen[piece]] for param in step.params]
            if len(chosen) == len(images):
                images[piece] = self.engine.run(step.kernel, images[piece], *params, **step.options)
            else:
                index = self.engine.upload(chosen[piece])
                result = self.engine.run(step.kernel, images.index_select(0, index), *params, **step.options)
                images.index_copy_(0, index, result)
        return images

    def _look(self, step: Window, words: Tensor, rows: slice) -> Tensor:
        ys, xs = step.positions(0, rows), step.positions(1, rows)
        if np.array_equal(step.extent[rows], step.resized[rows]):
            if step.cuts:
                corner = step.corner[rows].astype(np.int32)
                ys, xs = np.where(ys < 0, ys, ys + corner[:, :1]), np.where(xs < 0, xs, xs + corner[:, 1:])
            pieces = self._pieces(len(words), words)
            parts = [self.engine.run(window, words[p], ys[p], xs[p], fill=step.fill) for p in pieces]
        else:
            box = np.stack([step.corner[rows], step.extent[rows], step.resized[rows]], 1).astype(np.float32)
            pieces = self.engine.pieces(len(words), 4 * max(ys.shape[1] * xs.shape[1], words[0].numel()))
            options = {"interpolation": step.interpolation, "fill": step.fill}
            parts = [self.engine.run(resample, words[p], ys[p], xs[p], box[p], **options) for p in pieces]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def _pieces(self, count: int, images: Tensor) -> Iterable[slice]:
        return self.engine.pieces(count, images.shape[1:].numel())

    def _empty_floats(self, shape: tuple[int, ...]) -> Tensor:
        if self.engine.device.type == "cpu":
            return self._recycler.empty(tuple(shape), np.float32)
        return torch.empty(shape, dtype=torch.float32, device=self.engine.device)
