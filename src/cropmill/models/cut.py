"""A network cut in two, so that its frozen stages can run once and the rest many times.

No network has to be written for this. Hooks read a stage's input. To go on from there, the network's own `forward` is
called on one blank image, while the earlier blocks only repeat their answers to it and the stage gets the stored input.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from cropmill.models.build import logits_in
from cropmill.models.parts import blocks_of, head_of, stage_numbers


class _ReachedError(Exception):
    """The pass has come as far as it needs to."""


def entry_of(network: nn.Module, tail: int) -> str:
    """The name of the first module that is trained, if the head and `tail` stages are."""
    stages, entry = stage_numbers(network), head_of(network)
    if tail:
        entry = next((own for own in blocks_of(network) if any(0 < stages[p] <= tail for p in own.parameters())), entry)
    return next(name for name, module in network.named_modules() if module is entry)


@torch.no_grad()
def inputs_of(network: nn.Module, entries: Sequence[str], images: Tensor) -> list[Tensor]:
    """What each of these modules is given, in float32. The pass ends at the last of them."""
    found: dict[str, Tensor] = {}

    def note(name: str, module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        found[name] = inputs[0].to(torch.float32, copy=True)
        if len(found) == len(entries):
            raise _ReachedError

    with ExitStack() as hooks, suppress(_ReachedError), class_token_only(network):
        for name in entries:
            hooks.enter_context(network.get_submodule(name).register_forward_pre_hook(partial(note, name)))
        network(images.float().contiguous(memory_format=torch.channels_last))
    return [found[name] for name in entries]


@contextmanager
def class_token_only(network: Any) -> Iterator[None]:
    """If timm's plain ViT classifies by that token, three quarters of its last block's work is for nothing."""
    last = network.blocks[-1] if _is_timms(network, "VisionTransformer") and network.global_pool == "token" else None
    with ExitStack() as hooks:
        for layer in (last.attn.proj, last.norm2) if last and _is_timms(last, "Block") else ():
            hooks.enter_context(layer.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1]))
        yield


def _is_timms(module: nn.Module, name: str) -> bool:
    return (type(module).__module__, type(module).__name__) == ("timm.models.vision_transformer", name)


@dataclass
class Cut:
    """It names modules, so it serves a copy of the network too."""

    entry: str
    blank: Tensor
    answers: dict[str, Any]  # of the blocks before the entry, to `blank`
    token_drop: float = 0.0

    @classmethod
    def of(cls, network: nn.Module, tail: int, images: Tensor) -> "Cut | None":
        """None, unless the two parts together give the logits that the whole gives for these images."""
        entry, names = entry_of(network, tail), {module: name for name, module in network.named_modules()}
        cut = cls(entry, torch.zeros_like(images[:1]), {})

        def note(block: nn.Module, inputs: object, output: object) -> None:
            cut.answers[names[block]] = tree_map_only(Tensor, Tensor.clone, output)

        with torch.no_grad(), suppress(RuntimeError, LookupError, AttributeError):
            with ExitStack() as hooks:
                for block in blocks_of(network):
                    hooks.enter_context(block.register_forward_hook(note))
                inputs_of(network, [entry], cut.blank)
            skipped = {own for name in cut.answers for own in network.get_submodule(name).parameters()}
            after = {own for own, stage in stage_numbers(network).items() if stage <= tail}
            parts, whole = cut.rest(network, *inputs_of(network, [entry], images)), logits_in(network(images))
            if skipped and skipped.isdisjoint(after) and is_close(parts, whole):
                return cut
        return None

    def rest(self, network: nn.Module, inputs: Tensor) -> Tensor:
        """The logits, from what the entry is given."""
        if network.training and self.token_drop:
            inputs = some_tokens(inputs, self.token_drop, getattr(network, "num_prefix_tokens", 0))
        with ExitStack() as undo, class_token_only(network):
            for name, answer in self.answers.items():
                block = vars(network.get_submodule(name))
                block["forward"] = partial(_repeated, answer)
                undo.callback(block.pop, "forward")
            entry = network.get_submodule(self.entry)
            undo.enter_context(entry.register_forward_pre_hook(lambda _, given: (inputs, *given[1:]), prepend=True))
            return logits_in(network(self.blank))

    def takes_fewer_tokens(self, network: nn.Module, inputs: Tensor) -> bool:
        """Not if there are no tokens, or if the stages tell their positions by their places."""
        if inputs.ndim != 3 or not hasattr(network, "num_prefix_tokens"):
            return False
        with torch.no_grad(), suppress(RuntimeError, AssertionError):
            return len(self.rest(network, inputs[:, :-1])) == len(inputs)
        return False


def _repeated(answer: Any, *_: Any, **__: Any) -> Any:
    return answer


def is_close(logits: Tensor, expected: Tensor) -> bool:
    """By the measure of how far the images' logits differ, which is little under a new head."""
    spread = (expected - expected[:1]).abs().max()
    return logits.shape == expected.shape and bool((logits - expected).abs().max() <= 0.02 * spread)


def some_tokens(tokens: Tensor, dropped: float, prefix: int) -> Tensor:
    """Each image keeps a random choice of its patches (Liu et al., 2022), and all of its class and register tokens."""
    count, patches = len(tokens), tokens.shape[1] - prefix
    chosen = torch.rand(count, patches, device=tokens.device).argsort(1)[:, : max(round(patches * (1 - dropped)), 1)]
    return torch.cat([tokens[:, :prefix], tokens[:, prefix:].take_along_dim(chosen[..., None], 1)], 1)
