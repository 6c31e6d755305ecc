"""Applies a plan's steps to a batch of equally sized images."""

from collections.abc import Iterable, Sequence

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
                images = self._look(step, self.words(images), rows, np.arange(len(images)))
            elif step.active[rows].any():
                images = self._apply(step, self.floats(images) if step.floats else self.words(images), rows)
        return images

    def picked(
        self, steps: Sequence[Step | Window], store: Tensor, picks: Array
    ) -> tuple[Tensor, Sequence[Step | Window]]:
        """The images `picks` of a dataset, and the steps that are left. A first crop shares the gather."""
        if steps and isinstance(steps[0], Window) and store.device.type == self.engine.device.type and len(picks):
            return self._look(steps[0], store, slice(None), picks), steps[1:]
        index = torch.from_numpy(picks) if store.is_cpu else self.engine.upload(picks)
        return self.engine.upload(store.index_select(0, index)), steps

    def words(self, images: Tensor) -> Tensor:
        return quantise(images, **self._constants) if images.is_floating_point() else images

    def floats(self, images: Tensor) -> Tensor:
        if images.is_floating_point():
            return images
        out = self._empty_floats((len(images), self._channels, *images.shape[1:]))
        for piece in self._pieces(len(images), images):
            self.engine.run(normalise, images[piece], out[piece], **self._constants)
        return out

    def mix(self, mix: Mix, images: Tensor, labels: Tensor, partner_rows: Array) -> tuple[Tensor, Tensor]:
        """Blend each image, and its row of class probabilities, with its partner's."""
        box, weight, partners = mix.box, mix.weight, self.engine.upload(partner_rows)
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

    def _look(self, step: Window, words: Tensor, rows: slice, picks: Array) -> Tensor:
        ys, xs = step.positions(0, rows), step.positions(1, rows)
        if np.array_equal(step.extent[rows], step.resized[rows]):
            if step.cuts:
                corner = step.corner[rows].astype(np.int32)
                ys, xs = np.where(ys < 0, ys, ys + corner[:, :1]), np.where(xs < 0, xs, xs + corner[:, 1:])
            pieces = self._pieces(len(picks), words)
            parts = [self.engine.run(window, picks[p], ys[p], xs[p], words, fill=step.fill) for p in pieces]
        else:
            box = np.stack([step.corner[rows], step.extent[rows], step.resized[rows]], 1).astype(np.float32)
            pieces = self.engine.pieces(len(picks), 4 * max(ys.shape[1] * xs.shape[1], words[0].numel()))
            options = {"interpolation": step.interpolation, "fill": step.fill}
            parts = [
                self.engine.run(resample, words[self.engine.upload(picks[p])], ys[p], xs[p], box[p], **options)
                for p in pieces
            ]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def _pieces(self, count: int, images: Tensor) -> Iterable[slice]:
        return self.engine.pieces(count, images.shape[1:].numel())

    def _empty_floats(self, shape: tuple[int, ...]) -> Tensor:
        if self.engine.device.type == "cpu":
            return self._recycler.empty(tuple(shape), np.float32)
        return torch.empty(shape, dtype=torch.float32, device=self.engine.device)
