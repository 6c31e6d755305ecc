"""How long each photo keeps the GIL, which bounds how many decoding threads can be kept busy."""

import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import simplejpeg

from benchmarks.inputs import Inputs
from cropmill.console import say, table
from cropmill.data.decoding import encoded, resizing
from cropmill.data.pack.writing import write_pack


def run(inputs: Inputs) -> None:
    """An upper bound: all CPU time but that of reading, decoding and resizing, and of the kernels, which let it go."""
    root = inputs.scratch / "threads-pack"
    write_pack(inputs.load_photos().dataset, root, inputs.packed_settings, None, None, inputs.threads)
    rows = []
    for name, data in {
        "files": inputs.load_photos("data.threads=1"),
        "pack": inputs.load("data=pack", f"data.root='{root}'", "data.batch_size=64", "data.threads=1"),
        "RAM cache": inputs.load_photos("data.threads=1", "data.cache=ram"),
    }.items():
        loader = data.train_dataloader()
        for _ in range(2):
            total, free, count = _one_pass(loader)
        held = (total - free) / count
        rows.append([name, f"{1e6 * total / count:.0f}", f"{1e6 * held:.0f}", f"{total / count / held:.0f}"])
    say("\nCPU time for each photo, in microseconds")
    table(["", "in all", "with the GIL, at most", "threads that this keeps busy"], rows)


def _one_pass(loader: Any) -> tuple[float, float, int]:
    free: list[float] = []

    def counted(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            started = time.thread_time()
            try:
                return function(*args, **kwargs)
            finally:
                free.append(time.thread_time() - started)

        return call

    with (
        mock.patch.object(simplejpeg, "decode_jpeg", counted(simplejpeg.decode_jpeg)),
        mock.patch.object(resizing.np, "ascontiguousarray", counted(resizing.np.ascontiguousarray)),
        mock.patch.object(encoded.EncodedPhotos, "_borrow", counted(encoded.EncodedPhotos._borrow)),
        mock.patch.dict(resizing._RESIZERS, bilinear=counted(resizing._RESIZERS["bilinear"])),
        mock.patch.object(loader.engine, "run", counted(loader.engine.run)),
    ):
        started = time.process_time()
        count = sum(len(batch.labels) for batch in loader)
        return time.process_time() - started, sum(free), count
