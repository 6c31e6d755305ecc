"""A user's batched torch function as an op."""

import inspect
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cropmill.augment.engine import upload
from cropmill.augment.kernels.pixels import each
from cropmill.augment.plan import Plan
from cropmill.augment.random import Draw, NoDraw
from cropmill.errors import UserError

UNIFORMS = 8
_GLOBAL_GENERATOR = threading.Lock()


@dataclass(frozen=True)
class Function:
    """Calls `function(images, **arguments)` on RGB floats from 0 to 1, shaped (n, channels, height, width).

    A function with a parameter `uniform` is given (n, 8) random numbers there. One that draws from torch's global
    generator finds it seeded, and leaves it as it was.
    """

    name: str
    function: Callable[..., Tensor]
    arguments: Mapping[str, Any]

    def plan(self, plan: Plan, draw: Draw) -> Plan:
        is_random = not isinstance(draw, NoDraw)
        wants_uniform = "uniform" in inspect.signature(self.function).parameters
        uniform = draw.uniform(count=UNIFORMS) if is_random or wants_uniform else np.zeros((len(plan), UNIFORMS))
        normalisation = plan.target.normalisation

        def kernel(images: Tensor, uniform: Tensor) -> Tensor:
            black, span = (each(upload(v, images.device)) for v in (normalisation.black, 255 * normalisation.scale))
            unit = ((images - black) / span)[:, normalisation.order]
            result = self._call(unit, uniform, wants_uniform, is_random)
            return result[:, normalisation.order] * span + black

        return plan.apply(kernel, uniform, floats=True)

    def _call(self, images: Tensor, uniform: Tensor, wants_uniform: bool, may_draw: bool) -> Tensor:
        shape, cuda = images.shape, [images.device] if images.is_cuda else []
        with _GLOBAL_GENERATOR, torch.random.fork_rng(cuda, device_type="cuda"):
            seed = hash(tuple(uniform[0].tolist())) % 2**63
            for generator in torch.default_generator, *(torch.cuda.default_generators[d.index] for d in cuda):
                generator.manual_seed(seed)
            state = torch.get_rng_state()
            result = self.function(images, **self.arguments, **({"uniform": uniform} if wants_uniform else {}))
            if not may_draw and not torch.equal(state, torch.get_rng_state()):
                raise UserError(f"aug.eval has {self.name}, which is random. Move it to aug.train.")
        if not isinstance(result, Tensor) or result.shape != shape:
            raise UserError(f"{self.name} should return a tensor shaped like its input, {tuple(shape)}.")
        return result

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{key}={value!r}' for key, value in self.arguments.items())})"
