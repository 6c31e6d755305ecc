"""A list of ops, checked when it is built, that plans batches."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from cropmill.augment.engine import Engine
from cropmill.augment.execute import Executor
from cropmill.augment.ops import CenterCrop, Normalize, Resize
from cropmill.augment.ops.choice import in_turn
from cropmill.augment.ops.colour import grayscale
from cropmill.augment.parse import describe
from cropmill.augment.plan import Op, Plan, Step, Target
from cropmill.augment.random import Array, Draw, DrewError, NoDraw
from cropmill.augment.window import Window
from cropmill.errors import UserError

TRIALS = 256
FIT: tuple[Op, ...] = (Resize(crop_fraction=1.0), CenterCrop())


class Pipeline:
    """`source_size` is that of every image, or None when they vary. `to_gray` removes the images' colour."""

    def __init__(
        self,
        ops: Sequence[Op],
        target: Target,
        *,
        train: bool,
        source_size: tuple[int, int] | None,
        to_gray: bool = False,
    ) -> None:
        self.target, self.train, self._to_gray = target, train, to_gray
        self._own_ops = tuple(ops)
        needs_fit = source_size != target.size and not any(getattr(op, "sets_scale", False) for op in ops)
        self._fit = FIT if needs_fit else ()
        trial = self._try_out(source_size)
        self.size = (int(trial.size[0, 0]), int(trial.size[0, 1]))
        self.resizes = any(isinstance(step, Window) and step.resizes for step in trial.steps)
        self.one_size_throughout = all(is_uniform(step.source) for step in trial.steps)

    @property
    def ops(self) -> tuple[Op, ...]:
        return self._fit + self._own_ops

    def plan(self, sizes: Array, draw: Draw) -> Plan:
        plan = Plan.start(self.target, sizes)
        plan = replace(plan, before_normalize=any(isinstance(op, Normalize) for op in self._own_ops))
        plan = in_turn(self._own_ops, in_turn(self._fit, plan, NoDraw()), draw if self.train else NoDraw())
        if not self._to_gray:
            return plan
        # After the leading crops and resizes, where there are fewest pixels.
        moves = next((n for n, step in enumerate(plan.steps) if not only_moves(step)), len(plan.steps))
        size = plan.steps[moves].source if moves < len(plan.steps) else plan.size
        gray = grayscale(Plan.start(self.target, size)).steps
        return replace(plan, steps=plan.steps[:moves] + gray + plan.steps[moves:])

    def _try_out(self, source_size: tuple[int, int] | None) -> Plan:
        where, key = ("aug.train", "data.image_size") if self.train else ("aug.eval", "data.eval_size")
        draw = Draw.at(0, 0, np.arange(TRIALS))
        side = 4 * max(self.target.size)
        sizes = np.tile(source_size, (TRIALS, 1)) if source_size else side + draw.integers(side, 2)
        if not self.train:
            self._refuse_random_ops(sizes)
        plan = self.plan(sizes, draw)
        if not is_uniform(plan.size):
            raise UserError(f"{where} gives images of varying size. End its resizes with a crop, such as CenterCrop.")
        height, width = plan.size[0]
        if (height, width) != self.target.size and not self.target.sizes_for:
            raise UserError(
                f"{where} gives {height}×{width} images, but {key} is {self.target.size[0]}×{self.target.size[1]}. "
                f"Set {key}=[{height},{width}], or leave out the op's size."
            )
        for step in plan.steps:
            if isinstance(step, Step) and not step.kernel.__module__.startswith("cropmill.augment.kernels"):
                self._try_kernel(step)
        return plan

    def _refuse_random_ops(self, sizes: Array) -> None:
        plan = Plan.start(self.target, sizes)
        for op in self.ops:
            try:
                plan = op.plan(plan, NoDraw())
            except DrewError:
                raise UserError(f"aug.eval has {describe(op)}, which is random. Move it to aug.train.") from None

    def _try_kernel(self, step: Step) -> None:
        """Run a user's own code once now, not minutes into training."""
        row = int(step.active.argmax())
        words = torch.zeros(1, *step.source[row].tolist(), dtype=torch.int32)
        Executor(Engine(), self.target.normalisation).run([step], words, slice(row, row + 1))


def is_uniform(sizes: Array) -> bool:
    return bool((sizes == sizes[:1]).all())


def only_moves(step: Step | Window) -> bool:
    return isinstance(step, Window) or step.kernel.__module__ == "cropmill.augment.kernels.geometry"
