"""Applies a plan's steps to a batch of equally sized images."""

from collections.abc import Iterable, Sequence
from itertools import chain, islice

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
        steps = [step for step in steps if isinstance(step, Window) or step.active[rows].any()]
        arrays = [_numbers(step, rows, np.arange(len(images))) for step in steps]
        uploaded = iter(self.engine.upload_together(list(chain.from_iterable(arrays))))
        for step, own in zip(steps, arrays, strict=True):
            numbers = list(islice(uploaded, len(own)))
            if isinstance(step, Window):
                images = self._look(step, self.words(images), *numbers)
            else:
                images = self._apply(step, self.floats(images) if step.floats else self.words(images), *numbers)
        return images

    def picked(
        self, steps: Sequence[Step | Window], store: Tensor, picks: Array
    ) -> tuple[Tensor, Sequence[Step | Window]]:
        """The images `picks` of a dataset, and the steps that are left. A first crop shares the gather."""
        if steps and isinstance(steps[0], Window) and store.device.type == self.engine.device.type and len(picks):
            numbers = self.engine.upload_together(_numbers(steps[0], slice(None), picks))
            return self._look(steps[0], store, *numbers), steps[1:]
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
        share = mix.weight * (mix.box[:, 2:] - mix.box[:, :2]).prod(1) / (images.shape[2] * images.shape[3])
        box, weight, partners, shares = self.engine.upload_together([mix.box, mix.weight, partner_rows, share[:, None]])
        out = self._empty_floats(images.shape)
        for piece in self._pieces(len(images), images):
            other = images.index_select(0, partners[piece])
            out[piece] = self.engine.run(blend_box, images[piece], other, box[piece], weight[piece])
        return out, labels.lerp(labels[partners], shares)

    def _apply(self, step: Step, images: Tensor, chosen: Tensor, *params: Tensor) -> Tensor:
        for piece in self._pieces(len(chosen), images):
            own = [param[piece] for param in params]
            if len(chosen) == len(images):
                images[piece] = self.engine.run(step.kernel, images[piece], *own, **step.options)
            else:
                result = self.engine.run(step.kernel, images.index_select(0, chosen[piece]), *own, **step.options)
                images.index_copy_(0, chosen[piece], result)
        return images

    def _look(
        self, step: Window, words: Tensor, picks: Tensor, ys: Tensor, xs: Tensor, box: Tensor | None = None
    ) -> Tensor:
        if box is None:
            pieces = self._pieces(len(picks), words)
            parts = [self.engine.run(window, picks[p], ys[p], xs[p], words, fill=step.fill) for p in pieces]
        else:
            pieces = self.engine.pieces(len(picks), 4 * max(ys.shape[1] * xs.shape[1], words[0].numel()))
            options = {"interpolation": step.interpolation, "fill": step.fill}
            parts = [self.engine.run(resample, words[picks[p]], ys[p], xs[p], box[p], **options) for p in pieces]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def _pieces(self, count: int, images: Tensor) -> Iterable[slice]:
        return self.engine.pieces(count, images.shape[1:].numel())

    def _empty_floats(self, shape: tuple[int, ...]) -> Tensor:
        if self.engine.device.type == "cpu":
            return self._recycler.empty(tuple(shape), np.float32)
        return torch.empty(shape, dtype=torch.float32, device=self.engine.device)


def _numbers(step: Step | Window, rows: slice, picks: Array) -> list[Array]:
    """Which images a step's kernel takes, and its arguments for them."""
    if isinstance(step, Step):
        chosen = np.flatnonzero(step.active[rows])
        return [chosen, *(param[rows][chosen] for param in step.params)]
    ys, xs = step.positions(0, rows), step.positions(1, rows)
    if not np.array_equal(step.extent[rows], step.resized[rows]):
        return [
            picks,
            ys,
            xs,
            np.stack([step.corner[rows], step.extent[rows], step.resized[rows]], 1).astype(np.float32),
        ]
    if step.cuts:
        corner = step.corner[rows].astype(np.int32)
        ys, xs = np.where(ys < 0, ys, ys + corner[:, :1]), np.where(xs < 0, xs, xs + corner[:, 1:])
    return [picks, ys, xs]
