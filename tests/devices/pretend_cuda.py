"""A pytest plugin that gives its process a CUDA device with no card behind it: `pytest -p pretend_cuda -m gpu`.

Its tensors say `cuda:0` and compute on the CPU. As real ones do, they refuse to mix with the host's tensors, honour
`torch.cuda.set_sync_debug_mode`, draw from a generator of their own, and can be recorded in a graph. It has no
autocast, streams, NCCL or compiler, and it leans on torch's private API.
"""

import contextlib
from functools import partial
from unittest.mock import Mock

import pytorch_lightning  # noqa: F401 (these look for a GPU as they are imported, and should find none)
import timm  # noqa: F401
import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

aten, HOST, GPU = torch.ops.aten, torch.device("cpu"), torch.device("cuda", 0)
BACKEND = "pretend"  # what autograd sees, because for `cuda` it would call the driver
INDEXING = aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_
sync_debug_mode, recording, generator = "default", None, torch.Generator()


def wait(why):
    if sync_debug_mode == "error" or recording is not None:
        raise RuntimeError(f"called a synchronizing CUDA operation: {why}")


class OnGpu(torch.Tensor):
    device, is_cuda = GPU, True
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=f"{BACKEND}:0")
        tensor.values_on_host = values
        return tensor

    def __init__(self, values):
        pass

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return dispatch(op, args, kwargs or {})

    def __tensor_flatten__(self):
        return ["values_on_host"], None

    @staticmethod
    def __tensor_unflatten__(parts, *_):
        return OnGpu(parts["values_on_host"])

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __repr__(self):
        return f"OnGpu({self.values_on_host})"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")

    def record_stream(self, stream):
        pass


def tensors_in(tree):
    return [own for own in tree_leaves(tree) if isinstance(own, torch.Tensor)]


def launch(op, args, kwargs):
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return op(*args, **kwargs)
    with torch.random.fork_rng([]):
        torch.set_rng_state(generator.get_state())
        result = op(*args, **kwargs)
        generator.set_state(torch.get_rng_state())
    return result


class Graph:
    """A replay runs the same kernels on the same memory, and no Python. Recording leaves all as it was."""

    def __init__(self):
        self.kernels, self.before = [], []

    def add(self, kernel, inputs):
        self.before += [(own, own.clone()) for own in inputs if own.is_contiguous()]
        self.kernels.append((kernel, result := kernel()))
        return result

    @contextlib.contextmanager
    def record(self, *_, **__):
        global recording
        recording, state = self, generator.get_state()
        try:
            yield
        finally:
            recording = None
        generator.set_state(state)
        for own, values in reversed(self.before):
            own.data.copy_(values)

    @torch.no_grad()
    def replay(self):
        for kernel, outputs in self.kernels:
            for place, values in zip(tensors_in(outputs), tensors_in(kernel()), strict=True):
                if place.data_ptr() != values.data_ptr():
                    place.data.copy_(values)

    def pool(self):
        pass


def check(op, tensors, lands_on_gpu, blocks):
    """Raise, or wait, wherever CUDA would."""
    on_host = [own for own in tensors if not isinstance(own, OnGpu)]
    if op.overloadpacket in (aten.copy_, aten._to_copy):
        if blocks and (on_host or not lands_on_gpu):
            wait(f"{op} between the host and the device")
    elif op.overloadpacket in INDEXING and isinstance(tensors[0], OnGpu):
        if any(own.ndim for own in on_host) or any(own.dtype == torch.bool for own in tensors[1:]):
            wait(f"{op} with a mask, or with indices from the host")
    elif any(own.ndim for own in on_host) and len(on_host) < len(tensors):
        raise RuntimeError(f"Expected all tensors to be on the same device, but {op} found cuda:0 and cpu")
    elif {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(op.tags):
        wait(op)


def dispatch(op, args, kwargs):
    tensors = tensors_in((args, kwargs))
    wanted, kwargs = kwargs.get("device"), {key: value for key, value in kwargs.items() if key != "pin_memory"}
    if not (any(isinstance(own, OnGpu) for own in tensors) or (wanted and wanted.type in ("cuda", BACKEND))):
        return op(*args, **kwargs)
    is_copy = op is aten.copy_.default
    lands_on_gpu = isinstance(args[0], OnGpu) if is_copy else wanted != HOST
    check(op, tensors, lands_on_gpu, blocks=not (kwargs.get("non_blocking") or (is_copy and args[2:] == (True,))))
    if op is aten._to_copy.default and isinstance(args[0], OnGpu) and wanted and lands_on_gpu:
        stays = kwargs.get("dtype") in (None, args[0].dtype) and not kwargs.get("memory_format")
        if stays:  # torch would return the tensor itself, had it seen that it is there already
            return dispatch(aten.alias.default, args, {})

    plain_args, plain_kwargs = tree_map_only(OnGpu, lambda own: own.values_on_host, (args, kwargs))
    kernel = partial(launch, op, plain_args, plain_kwargs | ({"device": HOST} if wanted else {}))
    result = (
        kernel() if recording is None or op.is_view else recording.add(kernel, tensors_in((plain_args, plain_kwargs)))
    )
    changed = {id(getattr(own, "values_on_host", own)): own for own in tensors} if op._schema.is_mutable else {}
    place = OnGpu if lands_on_gpu else lambda own: own
    result = tree_map_only(torch.Tensor, lambda own: changed[id(own)] if id(own) in changed else place(own), result)
    is_view = op.is_view or torch.Tag.inplace_view in op.tags
    return return_and_correct_aliasing(op, args, kwargs, result) if is_view else result


class Factories(TorchDispatchMode):
    """Catches the calls that make a tensor on the device from none that is there."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return dispatch(op, args, kwargs or {})


def set_sync_debug_mode(mode):
    global sync_debug_mode
    sync_debug_mode = mode


def install():
    torch.utils.backend_registration._setup_privateuseone_for_python_backend(BACKEND)
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)
    torch._C._cuda_clearCublasWorkspaces = lambda: None
    torch.autograd.set_multithreading_enabled(False)
    torch.backends.cudnn.enabled = False
    torch.__future__.set_swap_module_params_on_conversion(True)
    answers = dict.fromkeys(("_lazy_init", "set_device", "empty_cache", "manual_seed_all", "set_rng_state_all"))
    answers |= {"is_available": True, "device_count": 1, "current_device": 0, "is_current_stream_capturing": False}
    answers |= {"get_device_name": "Pretend GPU", "get_device_capability": (6, 0), "mem_get_info": (10**10, 10**10)}
    answers |= {"Stream": Mock(), "current_stream": Mock(), "stream": contextlib.nullcontext(), "get_rng_state_all": []}
    answers |= {"memory_allocated": 0, "memory_reserved": 0}
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.cuda.synchronize = lambda *_: wait("synchronize")
    torch.cuda.set_sync_debug_mode, torch.cuda.default_generators = set_sync_debug_mode, (generator,)
    torch.cuda.get_sync_debug_mode, torch.cuda.CUDAGraph, torch.cuda.graph = (
        lambda: sync_debug_mode,
        Graph,
        Graph.record,
    )
    torch.cuda.get_rng_state, torch.cuda.set_rng_state = (
        lambda _: generator.get_state(),
        lambda own, _: generator.set_state(own),
    )
    empty = torch.empty
    torch.empty = lambda *args, pin_memory=False, **kwargs: empty(*args, **kwargs)
    torch.Tensor.pin_memory = torch.Tensor.clone
    torch.nn.Module.cpu = lambda module: module  # parameters can't be swapped while an optimiser refers to them
    Factories().__enter__()


install()
