"""A network's forward and backward pass, recorded once as CUDA graphs, and then replayed with one launch each."""

import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

MEMORY_SHARE = 1 / 3  # of what is free, for the activations: a graph never lends them to validation


class UnrecordableError(Exception):
    """Says why a replay wouldn't be the same as a call."""


class _Caller(nn.Module):
    def __init__(self, network: nn.Module, forward: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.network, self.forward = network, forward


class Recording:
    """Holds for one shape of `images`, the autocast in force, and the network's modes. It changes no state."""

    def __init__(self, network: nn.Module, forward: Callable[[Tensor], Any], images: Tensor) -> None:
        self._caller, self._device = _Caller(network, forward), images.device
        trained = {name: own for name, own in self._caller.named_parameters() if own.requires_grad}
        self._parameters = list(trained.values())
        # The same memory, but apart from autograd's record of the real ones, which DDP ties to another stream.
        self._aliases: dict[str, Tensor] = {name: nn.Parameter(own.detach()) for name, own in trained.items()}
        self.images, stream = images.clone(), torch.cuda.Stream(self._device)
        self.forward_graph, self.backward_graph = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        with _on(stream):
            with _as_it_was(network, self._device):
                self._rehearse()
            try:
                self._record(stream)
            except RuntimeError as error:
                raise UnrecordableError(f"CUDA refuses to record it ({str(error).splitlines()[0]})") from error

    def __call__(self, images: Tensor) -> Tensor:
        """The activations have one place, so its backward pass must come before the next call."""
        return _Replay.apply(self, images, *self._parameters)

    def _record(self, stream: torch.cuda.Stream) -> None:
        """Other threads, such as NCCL's watchdog, may go on using CUDA meanwhile."""
        with torch.cuda.graph(self.forward_graph, stream=stream, capture_error_mode="thread_local"):
            logits = self._forward()
        self.logits, self.logits_gradient = logits.detach(), torch.empty_like(logits)
        with torch.cuda.graph(self.backward_graph, self.forward_graph.pool(), stream, "thread_local"):
            self.gradients = self._backward(logits, self.logits_gradient)

    def _forward(self) -> Any:
        dtype, enabled = torch.get_autocast_dtype("cuda"), torch.is_autocast_enabled("cuda")
        with torch.autocast("cuda", dtype, enabled, cache_enabled=False):
            return torch.func.functional_call(self._caller, self._aliases, (self.images,))

    def _backward(self, logits: Tensor, gradient: Tensor) -> Any:
        with torch.autocast("cuda", enabled=False):
            return torch.autograd.grad(logits, list(self._aliases.values()), gradient, allow_unused=True)

    def _rehearse(self) -> None:
        """The first pass compiles and tunes. The second must neither wait for the device nor draw on the host."""
        before = torch.cuda.memory_allocated(self._device)
        free = torch.cuda.mem_get_info(self._device)[0] + torch.cuda.memory_reserved(self._device) - before
        logits = self._forward()
        if not (isinstance(logits, Tensor) and logits.requires_grad):
            raise UnrecordableError("it returns more than its logits, or has nothing to train")
        if torch.cuda.memory_allocated(self._device) - before > MEMORY_SHARE * free:
            raise UnrecordableError("its activations take too much of the GPU's memory")
        if any(own is None for own in self._backward(logits, torch.ones_like(logits))):
            raise UnrecordableError("some of its parameters are unused")
        generators, mode = _host_generators(), torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("error")
        try:
            logits = self._forward()
            self._backward(logits, torch.ones_like(logits))
        except RuntimeError as error:
            raise UnrecordableError("it waits for the GPU in the middle of a pass") from error
        finally:
            torch.cuda.set_sync_debug_mode(mode)
        if _host_generators() != generators:
            raise UnrecordableError("it draws random numbers on the CPU")


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, recording: Recording, images: Tensor, *parameters: Tensor) -> Tensor:
        context.recording = recording
        recording.images.copy_(images)
        recording.forward_graph.replay()
        return recording.logits.clone()

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        recording, context.recording = context.recording, None
        if recording is None:
            raise RuntimeError("a CUDA graph allows one backward pass for a forward pass. Set model.cuda_graph=false.")
        recording.logits_gradient.copy_(gradient)
        recording.backward_graph.replay()
        # Copies, made in one launch: autograd keeps what it is given, and the next replay overwrites the graph's own.
        return None, None, *torch._foreach_mul(recording.gradients, 1)


def _host_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))  # noqa: NPY002


@contextmanager
def _as_it_was(network: nn.Module, device: torch.device) -> Iterator[None]:
    """Rehearsing moves the norms' statistics and the generators on."""
    buffers = [(buffer, buffer.clone()) for buffer in network.buffers()]
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng([device], device_type="cuda"):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
        for buffer, kept in buffers:
            buffer.copy_(kept)


@contextmanager
def _on(stream: torch.cuda.Stream) -> Iterator[None]:
    working = torch.cuda.current_stream(stream.device)
    stream.wait_stream(working)
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        working.wait_stream(stream)
