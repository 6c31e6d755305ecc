"""Compiling the network's training pass, and replaying it as a CUDA graph: `model.compile` and `model.cuda_graph`."""

from collections.abc import Callable, Collection
from types import MethodType
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from torch import Tensor, nn

from cropmill.console import say
from cropmill.errors import UserError
from cropmill.training.cuda_graph import Recording, UnrecordableError

MOST_RECORDINGS = 64  # a pass that changes more often than this isn't worth recording


class TrainingPass:
    """Stands in for a network's `forward`. Evaluation stays eager, because it is too short to repay either means.

    A means that fails is given up with a note, unless its key is among those `demanded`.
    """

    def __init__(self, network: nn.Module, compiles: bool, replays: bool, demanded: Collection[str]) -> None:
        self._network, self._demanded = network, demanded
        self._modules, self._parameters = list(network.modules()), list(network.parameters())
        self.eager: Callable[..., Any] = network.forward
        self._compiled = torch.compile(self.eager) if compiles else None
        self._recordings_left = MOST_RECORDINGS if replays else 0
        self._recording: Recording | None = None
        self._recorded_for: object = None
        self.may_replay = False  # once for each batch

    def __call__(self, *args: Any, **options: Any) -> Any:
        if not (self._network.training and torch.is_grad_enabled()):
            return self.eager(*args, **options)
        if self.may_replay and len(args) == 1 and not options and not args[0].requires_grad:
            self.may_replay = False
            if recording := self._recording_for(args[0]):
                return recording(args[0])
        return self._call(*args, **options)

    def __deepcopy__(self, copies: dict[int, Any]) -> Any:
        return MethodType(type(self._network).forward, copies[id(self._network)])

    def _call(self, *args: Any, **options: Any) -> Any:
        if self._compiled:
            from torch._dynamo.exc import TorchDynamoException

            try:
                return self._compiled(*args, **options)
            except TorchDynamoException as error:
                self._compiled = None
                self._give_up("model.compile", "be compiled", str(error).strip().splitlines()[0].rstrip("."))
        return self.eager(*args, **options)

    def _recording_for(self, images: Tensor) -> Recording | None:
        if not (self._recording or self._recordings_left):
            return None
        circumstances = (
            (images.shape, images.stride(), images.dtype, torch.is_autocast_enabled("cuda")),
            [module.training for module in self._modules],
            [own.requires_grad and own.data_ptr() for own in self._parameters],
        )
        if circumstances != self._recorded_for:
            self._recording, self._recorded_for = None, circumstances
            self._recordings_left -= 1
            try:
                if self._recordings_left < 0:
                    raise UnrecordableError("its input or its frozen layers keep changing")
                self._recording = Recording(self._network, self._call, images)
            except UnrecordableError as error:
                self._recordings_left = 0
                self._give_up("model.cuda_graph", "run as a CUDA graph", str(error))
        return self._recording

    def _give_up(self, key: str, what: str, reason: str) -> None:
        if key in self._demanded:
            raise UserError(f"the network can't {what}: {reason}. Set {key}=false.")
        say(f"note: the network can't {what}, so it trains without that: {reason}")


class Speedups(Callback):
    def __init__(self, compiles: bool, replays: bool, demanded: Collection[str]) -> None:
        self._means = compiles, replays, demanded
        self._pass: TrainingPass | None = None

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        pl_module.network.forward = self._pass = TrainingPass(pl_module.network, *self._means)

    def on_train_batch_start(self, *_: Any) -> None:
        assert self._pass
        self._pass.may_replay = True

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        assert self._pass
        pl_module.network.forward, self._pass = self._pass.eager, None  # which frees the graph's memory
